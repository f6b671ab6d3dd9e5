// A window that slides over a batch of channels-last images.
#pragma once

#include "runtime/sizes.h"

namespace ulna {

struct Axis {
  size_t input, output, kernel, stride, dilation, padding;

  // Where tap 0 of an output falls in the input. It is negative in the padding.
  ULNA_INLINE ptrdiff_t start(size_t index) const { return index * stride - padding; }
  // How much input, padding included, this many outputs cover.
  ULNA_INLINE size_t span(size_t outputs) const { return (outputs - 1) * stride + (kernel - 1) * dilation + 1; }
  ULNA_INLINE bool is_padded() const { return padding > 0 || span(output) > input; }

  // The taps of an output that fall inside the input.
  ULNA_INLINE Range taps_inside(size_t index) const {
    const ptrdiff_t first = start(index), room = static_cast<ptrdiff_t>(input) - first;
    if (first >= 0 && room >= static_cast<ptrdiff_t>(span(1))) return {0, kernel};
    const size_t end = room > 0 ? lesser(kernel, dilation == 1 ? room : divide_up(room, dilation)) : 0;
    return {first < 0 ? lesser(end, dilation == 1 ? -first : divide_up(-first, dilation)) : 0, end};
  }
};

struct Window {
  size_t batch;
  Axis y, x;
  size_t channels;
};

}  // namespace ulna
