#include "steps/non_finite.h"

#include <algorithm>
#include <cmath>

#include "runtime/isa.h"

namespace ulna {

NonFinite::NonFinite(const Arguments& a, const Window& window, size_t outputs)
    : kernels_(kernels_for<FiniteKernels>(a.isa)),
      window_(window),
      signs_(a.array<uint64_t>(
          "weight_signs", product(divide_up(outputs, 64), window.y.kernel, window.x.kernel, window.channels, 2))) {}

void NonFinite::classify(const float* input, Range pixels, Finiteness* kinds) const {
  const auto all_finite = kernels_.all_finite[sizeof(float) / 4];
  for (size_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    const float *first = input + pixel * window_.channels, *last = first + window_.channels;
    if (all_finite(reinterpret_cast<const std::byte*>(first), window_.channels * sizeof(float))) {
      kinds[pixel] = Finiteness::kFinite;
    } else {
      const bool has_nan = std::any_of(first, last, [](float x) { return std::isnan(x); });
      kinds[pixel] = has_nan ? Finiteness::kNan : Finiteness::kInfinite;
    }
  }
}

// Calls visit(tap, input pixel) for each tap that is not in the padding.
template <class Visit>
void NonFinite::for_each_tap(size_t row, size_t column, const Visit& visit) const {
  const Axis &y = window_.y, &x = window_.x;
  for (size_t down = 0, input_row = y.start(row); down < y.kernel; ++down, ++input_row) {
    for (size_t across = 0, input_column = x.start(column); across < x.kernel; ++across, ++input_column) {
      if (input_row < y.input && input_column < x.input)
        visit(down * x.kernel + across, input_row * x.input + input_column);
    }
  }
}

Finiteness NonFinite::of_window(const Finiteness* kinds, size_t row, size_t column) const {
  Finiteness worst = Finiteness::kFinite;
  for_each_tap(row, column, [&](size_t, size_t pixel) { worst = greater(worst, kinds[pixel]); });
  return worst;
}

// A sum with infinities of both signs is NaN. So is infinity times zero, and a zero weight counts as both signs.
void NonFinite::sum_infinities(const Finiteness* kinds, const float* image, size_t row, size_t column, Range channels,
                               const float* bias, float* sums) const {
  constexpr float kSums[] = {0, INFINITY, -INFINITY, NAN};
  const size_t inputs = window_.channels, taps = window_.y.kernel * window_.x.kernel;
  for (size_t word = channels.begin / 64; 64 * word < channels.end; ++word) {
    uint64_t positive = 0, negative = 0;
    const auto is_all_nan = [&] { return (positive & negative) == UINT64_MAX; };
    for_each_tap(row, column, [&](size_t tap, size_t pixel) {
      if (kinds[pixel] == Finiteness::kFinite || is_all_nan()) return;
      const float* values = image + pixel * inputs;
      const uint64_t* signs = signs_.data() + (word * taps + tap) * inputs * 2;
      for (size_t input = 0; input < inputs; ++input) {
        if (!std::isinf(values[input])) [[likely]]
          continue;
        const bool flips = values[input] < 0;
        positive |= signs[2 * input + flips], negative |= signs[2 * input + !flips];
        if (is_all_nan()) break;
      }
    });
    for (size_t output = greater(channels.begin, 64 * word); output < lesser(channels.end, 64 * word + 64); ++output)
      sums[output] = bias[output] + kSums[(positive >> output % 64 & 1) + 2 * (negative >> output % 64 & 1)];
  }
}

}  // namespace ulna
