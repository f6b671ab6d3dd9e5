// Floats in 16 bits, where that loses nothing, and back.
#pragma once

#include <cstdint>
#include <span>

namespace ulna {

// Each returns whether all of the values fit. Infinity and NaN do not fit a float16 here.
bool narrow_to_bfloat16(std::span<const uint32_t> floats, uint16_t* target);
bool narrow_to_float16(std::span<const uint32_t> floats, uint16_t* target);

void widen_float16(std::span<const uint16_t> halves, uint32_t* target);

}  // namespace ulna
