// Softmax, in floats or by the integer formula.

kernel void run(ARGUMENTS) {
  SCRATCH(float, peaks);
#if QUANTIZED
  SCRATCH(long, totals);
#else
  SCRATCH(float, totals);
#endif
  OPERANDS
  FIND_ROW;
  float peak = -INFINITY;
  ALONG_ROW peak = larger(peak, load_x(index) * beta);
  COMBINE(peak, larger, peaks);

#if QUANTIZED
  long total = 0;
  ALONG_ROW total += exponentials[(int)(peak - load_x(index))];
  COMBINE(total, PLUS, totals);
  const float factor = convert_float(0x4000000000000000L / total) * output_multiplier;
#else
  float total = 0.0f;
  ALONG_ROW total += exp(load_x(index) * beta - peak);
  COMBINE(total, PLUS, totals);
  const float factor = logarithm ? log(total) : 1.0f / total;
#endif

  ALONG_ROW {
#if QUANTIZED
    float v = convert_float(exponentials[(int)(peak - load_x(index))]) * factor;
#else
    float v = load_x(index) * beta - peak;
    v = logarithm ? v - factor : exp(v) * factor;
#endif
    EPILOGUE
    store_y(v, index);
  }
}
