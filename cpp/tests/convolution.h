// For the convolution kernels' tests: the layout of weights, and random epilogues with what they mean.
#pragma once

#include "kernels/epilogue.h"
#include "tests/harness.h"

namespace ulna::test {

// Where value `index` of a lane's `group` lies, counting lanes from the first vector of weights.
inline size_t weight_index(const IsaTraits& traits, size_t group, size_t lane, size_t index) {
  if (group != 2 || !traits.splits_words) return lane * group + index;
  return (lane / traits.lanes * 2 + index) * traits.lanes + lane % traits.lanes;
}

struct RandomEpilogue {
  RandomEpilogue(size_t pixels, size_t channels, size_t lanes)
      : slopes(round_up(channels, lanes)),
        residual_channels(random_integer(0, 1)   ? 0
                          : random_integer(0, 1) ? channels
                                                 : random_integer(1, channels)),
        residual(pixels * residual_channels) {
    epilogue.activation = static_cast<FloatEpilogue::Activation>(random_integer(0, 3));
    epilogue.low = -1, epilogue.high = random_integer(0, 1) ? 2 : kInfinity;
    epilogue.slopes = slopes.data();
    epilogue.residual = residual_channels ? residual.data() : nullptr;
    epilogue.residual_channels = residual_channels;
    epilogue.residual_after_activation = random_integer(0, 1);
  }

  double operator()(double x, size_t pixel, size_t channel) const {
    const double extra = channel < residual_channels ? residual[pixel * residual_channels + channel] : 0;
    if (!epilogue.residual_after_activation) x += extra;
    if (epilogue.activation == FloatEpilogue::kClamp) x = std::clamp<double>(x, epilogue.low, epilogue.high);
    if (epilogue.activation == FloatEpilogue::kPrelu && x < 0) x *= slopes[channel];
    if (epilogue.activation == FloatEpilogue::kHardSwish) x *= std::clamp(x / 6 + 0.5, 0.0, 1.0);
    return epilogue.residual_after_activation ? x + extra : x;
  }

  Buffer<float> slopes;
  size_t residual_channels;
  Buffer<float> residual;
  FloatEpilogue epilogue;
};

inline Requantization random_requantization() {
  const bool clamps = random_integer(0, 1);
  return {static_cast<int32_t>(random_integer(0, 255)), clamps ? 20 : 0, clamps ? 240 : 255,
          static_cast<uint8_t>(128 * random_integer(0, 1)), random_integer(0, 3) == 0};
}

// A scale that keeps most sums of this size in range. Powers of two make ties, and the largest overflow an int32.
inline float random_scale(const Requantization& r, double typical_sum) {
  const float scale = random_real(20, 200) / typical_sum;
  if (r.may_overflow && random_integer(0, 1)) return scale * 1e9f;
  return random_integer(0, 1) ? scale : std::ldexp(1.f, std::ilogb(scale));
}

inline double requantized_byte(int32_t sum, float scale, const Requantization& r) {
  return static_cast<int>(rounded(static_cast<float>(sum) * scale, r.zero_point, r.low, r.high)) ^ r.flip;
}

}  // namespace ulna::test
