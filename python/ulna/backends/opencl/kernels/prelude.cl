// Shared by all kernels. Before this text, kernel.py has defined:
//   ARGUMENTS, OPERANDS    the kernel's parameters, and the statements that give each operand its pointer
//   load_x(i), store_y(v, i)  LANES elements of an operand at element index i, less the zero point if it is quantised
//   real                   a vector of LANES floats
//   EPILOGUE               statements that take the real `v` to the value to store

// Integer layers must round after each multiplication, as the CPU backends do.
#pragma OPENCL FP_CONTRACT OFF

// Unlike fmax and fmin, these let a NaN through.
#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

real larger(real a, real b) { return LARGER(a, b); }
real smaller(real a, real b) { return SMALLER(a, b); }
real bounded(real v, float low, float high) { return smaller(larger(v, (real)(low)), (real)(high)); }
real sigmoid(real v) { return 1.0f / (1.0f + exp(-v)); }

// The end of every integer formula. The bounds have had the zero point taken off.
real round_steps(real v, float low, float high) { return clamp(v == v ? rint(v) : (real)(0.0f), low, high); }

// v / divisor, correctly rounded, which a device's own division need not be. `reciprocal` is 1 / divisor, correctly
// rounded. The first correction leaves an error below one unit in the last place, and the second removes it.
// Quotients are held to 2^18, beyond every 16-bit result, so that nothing overflows.
real divide(real v, real divisor, real reciprocal) {
  v = smaller(larger(v, divisor * -262144.0f), divisor * 262144.0f);
  real quotient = v * reciprocal;
  quotient = fma(fma(-quotient, divisor, v), reciprocal, quotient);
  return fma(fma(-quotient, divisor, v), reciprocal, quotient);
}

real look_up(global const float* table, real index) {
#if LANES == 4
  const int4 at = convert_int4(index);
  return (float4)(table[at.x], table[at.y], table[at.z], table[at.w]);
#else
  return table[(int)index];
#endif
}

#ifdef RANK
// Splits an index into coordinates, the innermost first. Those from RANK on are 0, and fold away.
int8 coordinates(int index, int8 sizes) {
  int8 at = (int8)(0);
#define SPLIT(axis)                                                    \
  if (axis < RANK) {                                                   \
    at.s##axis = axis == RANK - 1 ? index : index % sizes.s##axis;     \
    index /= sizes.s##axis;                                            \
  }
  SPLIT(0) SPLIT(1) SPLIT(2) SPLIT(3) SPLIT(4) SPLIT(5) SPLIT(6) SPLIT(7)
  return at;
}

int offset_of(int8 at, int8 strides) {
  const int8 terms = at * strides;
  const int4 pairs = terms.lo + terms.hi;
  return pairs.x + pairs.y + pairs.z + pairs.w;
}
#endif
