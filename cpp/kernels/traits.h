// What Python must know of an instruction set to pack weights for it.
#pragma once

#include <cstddef>

#include "runtime/isa.h"

namespace ulna {

struct IsaTraits : UsesDotProduct {
  size_t lanes;          // 32-bit lanes in a vector
  size_t panel_vectors;  // the most vectors of output channels in a GEMM tile
  bool has_dot_bytes;
  bool dot_bytes_is_signed;
};

}  // namespace ulna
