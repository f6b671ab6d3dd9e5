#include <complex>

#include "kernels/general/cells.h"
#include "kernels/general/spectral.h"
#include "tests/harness.h"

namespace ulna::test {
namespace {

constexpr CellActivation kSigmoid{CellActivation::kSigmoid, kInfinity, 0, 0, 0, 0};
constexpr CellActivation kTanh{CellActivation::kTanh, kInfinity, 1, 1, 0, 0};

void for_each_size(const std::function<void(const CellKernels&, size_t)>& body) {
  for_each_isa([&](Isa isa) {
    for (const size_t size : kCounts) {
      CAPTURE(size);
      body(kernels_for<CellKernels>(isa), size);
    }
  });
}

// The gates are in the order input, forget, candidate, output, and the candidate has no peephole.
size_t peephole_index(size_t gate, size_t cells, size_t i) { return lesser<size_t>(gate, 2) * cells + i; }

TEST_CASE("float LSTM cells") {
  for_each_size([](const CellKernels& kernels, size_t n) {
    const Buffer<float> x(4 * n), h(4 * n), peephole(3 * n), weights(4 * n), bias(4 * n), cell(n), y(n);
    const Buffer<float> scratch(5 * padded_cells(n));
    const bool peeps = random_integer(0, 1), normalizes = n > 2 && random_integer(0, 1);
    const auto coupling = static_cast<Coupling>(random_integer(0, 2));
    std::vector<double> state = cell.values();
    kernels.float_lstm({n, coupling, kSigmoid, kTanh, kTanh, 1.5f, peeps ? peephole.data() : nullptr,
                        normalizes ? weights.data() : nullptr, normalizes ? bias.data() : nullptr},
                       x.data(), h.data(), cell.data(), y.data(), scratch.data());

    const auto gate = [&](size_t g) {
      std::vector<double> values(n);
      double mean = 0, squares = 0;
      for (size_t i = 0; i < n; ++i) {
        values[i] = x[g * n + i] + h[g * n + i] + (peeps && g != 2 ? peephole[peephole_index(g, n, i)] * state[i] : 0);
        mean += values[i] / n, squares += values[i] * values[i] / n;
      }
      for (size_t i = 0; i < n; ++i) {
        if (normalizes)
          values[i] = (values[i] - mean) / std::sqrt(squares - mean * mean) * weights[g * n + i] + bias[g * n + i];
        values[i] = g == 2 ? std::tanh(values[i]) : sigmoid(values[i]);
      }
      return values;
    };
    std::vector<double> admit = gate(0), keep = gate(1), candidate = gate(2);
    for (size_t i = 0; i < n; ++i) {
      if (coupling == Coupling::kInputFromForget) admit[i] = 1 - keep[i];
      if (coupling == Coupling::kForgetFromInput) keep[i] = 1 - admit[i];
      state[i] = std::clamp(keep[i] * state[i] + admit[i] * candidate[i], -1.5, 1.5);
    }
    const std::vector<double> output = gate(3);
    expect(cell.values(), state, kRounding);
    expect_each(y, [&](size_t i) { return output[i] * std::tanh(state[i]); }, kRounding);
  });
}

int32_t term(int64_t exact, float multiplier) {
  return rounded(static_cast<float>(exact) * multiplier, 0, INT16_MIN, INT16_MAX);
}

void normalize(std::vector<int32_t>& gate, const int32_t* weights, const int32_t* bias, const float* multipliers) {
  const int64_t n = gate.size();
  int64_t total = 0, squares = 0;
  for (const int64_t x : gate) total += x, squares += x * x;
  const int64_t root = greater<int64_t>(std::sqrt(256.0L * (n * squares - total * total)), 1);
  const float reciprocal = static_cast<float>((int64_t{1} << 52) / root) * 0x1p-38f;
  for (int64_t i = 0; i < n; ++i) {
    const int64_t normal = std::nearbyint(static_cast<float>(gate[i] * n - total) * reciprocal);
    gate[i] = term(normal * weights[i] + bias[i], multipliers[i]);
  }
}

TEST_CASE("integer LSTM cells") {
  constexpr size_t kEntries = IntegerLstmCell::kTableSize;
  const Buffer<int16_t> gate_table(kEntries, 0, INT16_MAX), candidate_table(kEntries), output_table(kEntries);
  for_each_size([&](const CellKernels& kernels, size_t n) {
    const Buffer<int32_t> x(4 * n, -1e6, 1e6), h(4 * n, -1e6, 1e6), bias(4 * n, -1e6, 1e6);
    const Buffer<int32_t> peephole(3 * n, -40, 40), weights(4 * n, -2000, 2000), scratch(5 * padded_cells(n));
    const Buffer<float> scales(4 * n, 0.001, 0.04), peephole_scales(3 * n, 0.001, 0.04);
    const Buffer<int16_t> cell(n);
    const Buffer<int8_t> y(n);
    IntegerLstmCell p{};
    p.cells = n, p.coupling = static_cast<Coupling>(random_integer(0, 2));
    p.input_multipliers = p.hidden_multipliers = scales.data();
    if (random_integer(0, 1)) p.peephole = peephole.data(), p.peephole_multipliers = peephole_scales.data();
    if (random_integer(0, 1))
      p.normalization = weights.data(), p.bias = bias.data(), p.normalization_multipliers = scales.data();
    p.gate_table = gate_table.data(), p.candidate_table = candidate_table.data(), p.output_table = output_table.data();
    p.candidate_multiplier = 0x1p-16f, p.output_multiplier = 2e-7f;
    p.cell_low = -20000, p.cell_high = 20000, p.output = {3, -128, 120};
    std::vector<int32_t> state(cell.begin(), cell.end());
    kernels.integer_lstm(p, x.data(), h.data(), cell.data(), y.data(), scratch.data());

    const auto gate = [&](size_t g) {
      std::vector<int32_t> values(n);
      for (size_t i = 0; i < n; ++i) {
        const size_t at = g * n + i, peep = peephole_index(g, n, i);
        const int32_t seen = p.peephole && g != 2 ? term(peephole[peep] * state[i], peephole_scales[peep]) : 0;
        values[i] = term(term(x[at], scales[at]) + term(h[at], scales[at]) + seen, 1);
      }
      if (p.normalization) normalize(values, &weights[g * n], &bias[g * n], &scales[g * n]);
      for (int32_t& value : values) value = (g == 2 ? candidate_table : gate_table)[static_cast<uint16_t>(value)];
      return values;
    };
    std::vector<int32_t> admit = gate(0), keep = gate(1), candidate = gate(2);
    for (size_t i = 0; i < n; ++i) {
      if (p.coupling == Coupling::kInputFromForget) admit[i] = INT16_MAX - keep[i];
      if (p.coupling == Coupling::kForgetFromInput) keep[i] = INT16_MAX - admit[i];
      state[i] = std::clamp(term(keep[i] * state[i], 0x1p-15f) + term(admit[i] * candidate[i], p.candidate_multiplier),
                            p.cell_low, p.cell_high);
    }
    const std::vector<int32_t> output = gate(3);
    expect_each(cell, [&](size_t i) { return state[i]; });
    expect_each(y, [&](size_t i) {
      const int32_t exact = output[i] * output_table[static_cast<uint16_t>(state[i])];
      return rounded(static_cast<float>(exact) * p.output_multiplier, 3, -128, 120);
    });

    const Buffer<int32_t> sums(n, -9000, 9000);
    kernels.requantize(sums.data(), scales.data(), p.output, y.data(), n);
    expect_each(y, [&](size_t i) { return rounded(sums[i] * scales[i], 3, -128, 120); });
  });
}

TEST_CASE("GRU and RNN cells") {
  for_each_size([](const CellKernels& kernels, size_t n) {
    const Buffer<float> x(3 * n), h(2 * n), recurrent(n), hidden(n), y(n);
    const GruCell p{n, random_integer(0, 1) == 1, kSigmoid, kTanh};
    const auto gate = [&](size_t i) { return sigmoid(x[i] + h[i]); };
    kernels.gru_reset(p, x.data(), h.data(), hidden.data(), y.data());
    expect_each(y, [&](size_t i) { return gate(n + i) * hidden[i]; }, kRounding);
    kernels.gru(p, x.data(), h.data(), recurrent.data(), hidden.data(), y.data());
    const auto next = [&](size_t i) {
      const double candidate = std::tanh(x[2 * n + i] + recurrent[i] * (p.linear_before_reset ? gate(n + i) : 1));
      return gate(i) * hidden[i] + (1 - gate(i)) * candidate;
    };
    expect_each(y, next, kRounding);
    kernels.rnn({CellActivation::kLinear, 3, 0.5f, 1, 0, 6}, recurrent.data(), hidden.data(), y.data(), n);
    expect_each(
        y, [&](size_t i) { return std::max(0.5 * std::min(recurrent[i] + hidden[i], 3.f) + 1, 0.); }, kRounding);
  });
}

TEST_CASE("Fourier transforms") {
  for_each_isa([](Isa isa) {
    const SpectralKernels& kernels = kernels_for<SpectralKernels>(isa);
    for (size_t length = 2; length <= 64; length *= 2) {
      CAPTURE(length);
      const size_t half = length / 2, lanes = kernels.lanes;
      const auto root = [&](size_t k) { return std::polar(1., -2 * M_PI * k / length); };
      const Buffer<float> roots(length + 2), samples(length * lanes), spectrum((length + 2) * lanes);
      const Buffer<uint32_t> reversed(half, 0, 0);
      for (size_t k = 0; k <= half; ++k) roots[2 * k] = root(k).real(), roots[2 * k + 1] = root(k).imag();
      for (size_t k = 1; k < half; ++k) reversed[k] = reversed[k / 2] / 2 + k % 2 * half / 2;
      const std::vector<double> signal = samples.values();
      kernels.transform({length, roots.data(), reversed.data()}, samples.data(), spectrum.data());
      const auto expected = [&](size_t i) {
        std::complex<double> sum;
        for (size_t t = 0; t < length; ++t) sum += signal[t * lanes + i % lanes] * root(t * (i / lanes / 2));
        return i / lanes % 2 ? sum.imag() : sum.real();
      };
      expect_each(spectrum, expected, kRounding);
    }
    for (const size_t count : kCounts) {
      const Buffer<float> pairs(2 * count), y(count);
      for (float& x : pairs) x = std::ldexp(x, 100 * random_integer(-1, 1));
      kernels.magnitudes(pairs.data(), y.data(), count);
      expect_each(y, [&](size_t i) { return std::hypot(pairs[2 * i], pairs[2 * i + 1]); }, {0, 3e-7});
    }
  });
}

}  // namespace
}  // namespace ulna::test
