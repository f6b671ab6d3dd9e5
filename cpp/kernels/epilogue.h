// What convolutions do to their sums while those are still in registers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ulna {

struct FloatEpilogue {
  enum Activation { kNone, kClamp, kPrelu, kHardSwish };

  Activation activation = kNone;
  float low = 0, high = 0;
  const float* slopes = nullptr;  // for each channel, padded to whole vectors
  // If set, a tensor to add, from the first pixel being computed. Channels that it lacks count as zeros.
  const float* residual = nullptr;
  size_t residual_channels = 0;
  bool residual_after_activation = false;
};

// How scaled sums become 8- or 16-bit values. int8 is handled as uint8 with its top bit flipped, so its zero point
// and bounds here are 128 higher.
struct Requantization {
  int32_t zero_point, low, high;
  uint8_t flip;
  bool may_overflow;  // whether a scaled sum can be too large for an int32
};

}  // namespace ulna
