// Looks for NaN and infinity.
#pragma once

#include <cstddef>

namespace ulna {

struct FiniteKernels {
  // For floats of 2, 4 and 8 bytes.
  bool (*all_finite[3])(const std::byte* from, size_t bytes);
};

}  // namespace ulna
