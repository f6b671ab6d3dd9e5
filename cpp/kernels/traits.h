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
  bool splits_words;  // a vector of int16 weights is [2][lane], not [lane][2]
  bool pairs_depth;   // a panel of int8 weights is [k / 2][vector][lane][k % 2], and then any odd k as usual
};

}  // namespace ulna
