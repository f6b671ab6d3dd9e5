#include "kernels/general/cells.h"

#include "runtime/isa.h"
#include "simd/maths.h"

namespace ulna::ULNA_ISA {
namespace {

enum Gate : size_t { kInput, kForget, kCandidate, kOutput };

ULNA_INLINE F32 activate(const CellActivation& f, F32 x) {
  if (f.clip < kInfinity) x = clamp(x, splat(-f.clip), splat(f.clip));
  if (f.kind == CellActivation::kSigmoid) return sigmoid(x);
  if (f.kind == CellActivation::kTanh) return f.a * tanh(f.b * x);
  return clamp(fma(x, splat(f.a), splat(f.b)), splat(f.low), splat(f.high));
}

template <class V>
ULNA_INLINE void couple(Coupling coupling, V one, V& admit, V& keep) {
  if (coupling == Coupling::kInputFromForget) admit = one - keep;
  if (coupling == Coupling::kForgetFromInput) keep = one - admit;
}

// Only a peephole makes the output gate wait for the cell. Otherwise it overlaps the other gates' latencies.
template <class Compute, class Update>
ULNA_INLINE void in_gate_order(bool has_peephole, const Compute& compute_gate, const Update& update_cell) {
  for (size_t gate = kInput; gate <= (has_peephole ? kCandidate : kOutput); ++gate) compute_gate(gate);
  update_cell();
  if (has_peephole) compute_gate(kOutput);
}

void normalize(float* gate, size_t cells, const float* weights, const float* bias) {
  const auto mean_of = [&](auto term) ULNA_ALWAYS {
    F32 total{};
    for_each_vector(cells, [&](size_t i, auto count)
                               ULNA_ALWAYS { total += first_lanes_or(term(load<F32>(gate + i)), count, F32{}); });
    return sum_lanes(total) / static_cast<float>(cells);
  };
  const F32 mean = mean_of([](F32 x) ULNA_ALWAYS { return x; });
  const F32 scale = 1.f / sqrt(mean_of([&](F32 x) ULNA_ALWAYS { return (x - mean) * (x - mean); }) + 1e-8f);
  for_each_vector(cells, [&](size_t i, auto count) ULNA_ALWAYS {
    const F32 normal = (load<F32>(gate + i) - mean) * scale;
    store(gate + i, fma(normal, load<F32>(weights + i, count), load<F32>(bias + i, count)));
  });
}

void float_lstm(const FloatLstmCell& parameters, const float* from_input, const float* from_hidden, float* cell,
                float* y, float* scratch) {
  const FloatLstmCell p = parameters;  // a copy, which stores cannot alias
  const size_t cells = p.cells, stride = padded_cells(cells);
  const auto compute_gate = [&](size_t gate) {
    float* values = scratch + gate * stride;
    const size_t first = gate * cells;
    const CellActivation activation = gate == kCandidate ? p.candidate : p.gate;
    const float* peephole = p.peephole && gate != kCandidate ? p.peephole + lesser<size_t>(gate, 2) * cells : nullptr;
    for_each_vector(cells, [&](size_t i, auto count) ULNA_ALWAYS {
      F32 total = load<F32>(from_input + first + i, count) + load<F32>(from_hidden + first + i, count);
      if (peephole) total = fma(load<F32>(peephole + i, count), load<F32>(cell + i, count), total);
      store(values + i, p.normalization ? total : activate(activation, total));
    });
    if (!p.normalization) return;
    normalize(values, cells, p.normalization + first, p.bias + first);
    for (size_t i = 0; i < cells; i += kLanes) store(values + i, activate(activation, load<F32>(values + i)));
  };
  const auto row = [&](size_t index, size_t i) ULNA_ALWAYS { return load<F32>(scratch + index * stride + i); };
  in_gate_order(p.peephole, compute_gate, [&]() ULNA_ALWAYS {
    for_each_vector(cells, [&](size_t i, auto count) ULNA_ALWAYS {
      F32 admit = row(kInput, i), keep = row(kForget, i);
      couple(p.coupling, splat(1.f), admit, keep);
      F32 next = fma(keep, load<F32>(cell + i, count), admit * row(kCandidate, i));
      next = clamp(next, splat(-p.cell_clip), splat(p.cell_clip));
      store(cell + i, next, count);
      store(scratch + 4 * stride + i, activate(p.output, next));
    });
  });
  for_each_vector(cells, [&](size_t i, auto count) ULNA_ALWAYS { store(y + i, row(kOutput, i) * row(4, i), count); });
}

ULNA_INLINE I32 held(I32 x, int32_t low, int32_t high) {
  x = x < low ? splat(low) : x;
  return x > high ? splat(high) : x;
}

ULNA_INLINE I32 rounded(I32 exact, F32 multiplier, float low, float high) {
  return round_to_int(clamp(to_float(exact) * multiplier, splat(low), splat(high)));
}

ULNA_INLINE I32 term(I32 exact, F32 multiplier) { return rounded(exact, multiplier, INT16_MIN, INT16_MAX); }

ULNA_INLINE I32 to_int8(I32 exact, F32 multiplier, Int8Range range) {
  return rounded(exact, multiplier, range.low - range.zero_point, range.high - range.zero_point) + range.zero_point;
}

ULNA_INLINE void look_up(const int16_t* table, int32_t* values, size_t count) {
#pragma GCC unroll 4
  for (size_t i = 0; i < count; ++i) values[i] = table[static_cast<uint16_t>(values[i])];
}

uint64_t integer_sqrt(uint64_t x) {
  auto root = static_cast<uint64_t>(__builtin_sqrt(static_cast<double>(x)));
  while (root * root > x) --root;
  while ((root + 1) * (root + 1) <= x) ++root;
  return root;
}

// For at most 4,096 cells, which keeps the spread within 63 bits and a centred gate within 32.
void normalize(int32_t* gate, size_t cells, const int32_t* weights, const int32_t* bias, const float* multipliers) {
  int64_t total = 0, squares = 0;
  for (size_t i = 0; i < cells; ++i) total += gate[i], squares += gate[i] * gate[i];
  const auto count = static_cast<int32_t>(cells);
  const uint64_t root = greater<uint64_t>(integer_sqrt(static_cast<uint64_t>(count * squares - total * total) << 8), 1);
  const F32 reciprocal = splat(static_cast<float>((uint64_t{1} << 52) / root) * 0x1p-38f);
  for_each_vector(cells, [&](size_t i, auto lanes) ULNA_ALWAYS {
    const I32 centred = first_lanes_or(load<I32>(gate + i) * count - static_cast<int32_t>(total), lanes, I32{});
    const I32 normal = round_to_int(to_float(centred) * reciprocal);
    F32 exact{};  // the sum may need 33 bits
    for (size_t lane = 0; lane < lesser(kLanes, cells - i); ++lane) {
      exact[lane] = static_cast<float>(int64_t{normal[lane]} * weights[i + lane] + bias[i + lane]);
    }
    const F32 steps = exact * load<F32>(multipliers + i, lanes);
    store(gate + i, round_to_int(clamp(steps, splat(float{INT16_MIN}), splat(float{INT16_MAX}))));
  });
}

void integer_lstm(const IntegerLstmCell& parameters, const int32_t* from_input, const int32_t* from_hidden,
                  int16_t* cell, int8_t* y, int32_t* scratch) {
  const IntegerLstmCell p = parameters;  // a copy, which stores cannot alias
  const size_t cells = p.cells, stride = padded_cells(cells);
  const auto compute_gate = [&](size_t gate) {
    int32_t* values = scratch + gate * stride;
    const size_t first = gate * cells, first_peephole = lesser<size_t>(gate, 2) * cells;
    for_each_vector(cells, [&](size_t i, auto count) ULNA_ALWAYS {
      I32 total = term(load<I32>(from_input + first + i, count), load<F32>(p.input_multipliers + first + i, count)) +
                  term(load<I32>(from_hidden + first + i, count), load<F32>(p.hidden_multipliers + first + i, count));
      if (p.peephole && gate != kCandidate) {
        total += term(load<I32>(p.peephole + first_peephole + i, count) * load_wide(cell + i, count),
                      load<F32>(p.peephole_multipliers + first_peephole + i, count));
      }
      store(values + i, held(total, INT16_MIN, INT16_MAX));
    });
    if (p.normalization) {
      normalize(values, cells, p.normalization + first, p.bias + first, p.normalization_multipliers + first);
    }
    look_up(gate == kCandidate ? p.candidate_table : p.gate_table, values, cells);
  };
  const auto row = [&](size_t index, size_t i) ULNA_ALWAYS { return load<I32>(scratch + index * stride + i); };
  in_gate_order(p.peephole, compute_gate, [&]() ULNA_ALWAYS {
    for_each_vector(cells, [&](size_t i, auto count) ULNA_ALWAYS {
      I32 admit = row(kInput, i), keep = row(kForget, i);
      couple(p.coupling, splat(int32_t{INT16_MAX}), admit, keep);
      const I32 next = held(term(keep * load_wide(cell + i, count), splat(0x1p-15f)) +
                                term(admit * row(kCandidate, i), splat(p.candidate_multiplier)),
                            p.cell_low, p.cell_high);
      store_narrow(cell + i, next, count);
      store(scratch + 4 * stride + i, next);
    });
    look_up(p.output_table, scratch + 4 * stride, cells);
  });
  for_each_vector(cells, [&](size_t i, auto count) ULNA_ALWAYS {
    store_narrow(y + i, to_int8(row(kOutput, i) * row(4, i), splat(p.output_multiplier), p.output), count);
  });
}

void requantize(const int32_t* sums, const float* multipliers, Int8Range range, int8_t* y, size_t size) {
  for_each_vector(size, [&](size_t i, auto count) ULNA_ALWAYS {
    store_narrow(y + i, to_int8(load<I32>(sums + i, count), load<F32>(multipliers + i, count), range), count);
  });
}

ULNA_INLINE F32 activated_sum(const CellActivation& f, const float* a, const float* b, size_t i, auto count) {
  return activate(f, load<F32>(a + i, count) + load<F32>(b + i, count));
}

void gru_reset(const GruCell& p, const float* from_input, const float* from_hidden, const float* hidden, float* y) {
  for_each_vector(p.size, [&](size_t i, auto count) ULNA_ALWAYS {
    const F32 reset = activated_sum(p.gate, from_input, from_hidden, p.size + i, count);
    store(y + i, reset * load<F32>(hidden + i, count), count);
  });
}

void gru(const GruCell& p, const float* from_input, const float* from_hidden, const float* recurrent,
         const float* hidden, float* y) {
  for_each_vector(p.size, [&](size_t i, auto count) ULNA_ALWAYS {
    const F32 update = activated_sum(p.gate, from_input, from_hidden, i, count);
    F32 remembered = load<F32>(recurrent + i, count);
    if (p.linear_before_reset) remembered *= activated_sum(p.gate, from_input, from_hidden, p.size + i, count);
    const F32 candidate = activate(p.candidate, load<F32>(from_input + 2 * p.size + i, count) + remembered);
    store(y + i, fma(update, load<F32>(hidden + i, count), (1.f - update) * candidate), count);
  });
}

void rnn(const CellActivation& activation, const float* from_input, const float* from_hidden, float* y, size_t size) {
  for_each_vector(size, [&](size_t i, auto count) ULNA_ALWAYS {
    store(y + i, activated_sum(activation, from_input, from_hidden, i, count), count);
  });
}

constexpr CellKernels kKernels{float_lstm, integer_lstm, requantize, gru_reset, gru, rnn};

}  // namespace
}  // namespace ulna::ULNA_ISA

ULNA_KERNEL_TABLE(CellKernels, kKernels)
