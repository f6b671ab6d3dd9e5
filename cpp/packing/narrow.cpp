#include "packing/narrow.h"

#include <bit>

namespace ulna {

bool narrow_to_bfloat16(std::span<const uint32_t> floats, uint16_t* target) {
  uint32_t all = 0;
  for (const uint32_t bits : floats) all |= bits, *target++ = bits >> 16;
  return (all & 0xFFFF) == 0;
}

bool narrow_to_float16(std::span<const uint32_t> floats, uint16_t* target) {
  // The bits of 2^-14, the least normal float16, and of 2^16. The exponents' biases differ by 112.
  constexpr uint32_t kLeastNormal = 113 << 23, kTooLarge = 143 << 23;
  for (const uint32_t bits : floats) {
    const uint32_t magnitude = bits & 0x7FFFFFFF;
    uint32_t half = (magnitude - (112 << 23)) >> 13;
    if (magnitude < kLeastNormal) {
      half = static_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p24f);
      if (std::bit_cast<uint32_t>(half * 0x1p-24f) != magnitude) return false;
    } else if (magnitude >= kTooLarge || magnitude & 0x1FFF) {
      return false;
    }
    *target++ = half | (bits >> 16 & 0x8000);
  }
  return true;
}

// Without branches, so that a loop over it is vectorised.
static inline uint32_t widened(int32_t half) {
  const int32_t magnitude = half & 0x7FFF, is_denormal = -(magnitude < 0x400), is_special = -(magnitude >= 0x7C00);
  const int32_t normal = (magnitude << 13) + (112 << 23) + (is_special & 112 << 23);
  const int32_t denormal = std::bit_cast<int32_t>(magnitude * 0x1p-24f);
  return (is_denormal & denormal) | (~is_denormal & normal) | uint32_t(half ^ magnitude) << 16;
}

void widen_float16(std::span<const uint16_t> halves, uint32_t* __restrict target) {
  constexpr size_t kRun = 16;  // At -O2, GCC vectorises only loops of a known length.
  size_t first = 0;
  for (; first + kRun <= halves.size(); first += kRun)
    for (size_t i = 0; i < kRun; ++i) target[first + i] = widened(halves[first + i]);
  for (; first < halves.size(); ++first) target[first] = widened(halves[first]);
}

}  // namespace ulna
