// Lets a float convolution that computes neighbouring pixels together take NaN and infinity.
//
// One such value makes every channel of each output whose window holds it NaN or infinite, whatever else is there. So
// the convolution reads zeros for that pixel, and those outputs are worked out afterwards from the weights' signs.
#pragma once

#include <cstdint>

#include "kernels/finite.h"
#include "kernels/window.h"
#include "runtime/arguments.h"

namespace ulna {

// The worst of a pixel's channels, or of a window's.
enum class Finiteness : uint8_t { kFinite, kInfinite, kNan };

class NonFinite {
 public:
  // The window has no stride or dilation.
  NonFinite(const Arguments& a, const Window& window, size_t outputs);

  void classify(const float* input, Range pixels, Finiteness* kinds) const;

  // An output pixel's window. `kinds` and `image` start at its image.
  Finiteness of_window(const Finiteness* kinds, size_t row, size_t column) const;
  void sum_infinities(const Finiteness* kinds, const float* image, size_t row, size_t column, Range channels,
                      const float* bias, float* sums) const;

 private:
  template <class Visit>
  void for_each_tap(size_t row, size_t column, const Visit& visit) const;

  const FiniteKernels& kernels_;
  Window window_;
  // [64 outputs][tap][input channel], a bit for each output in two words: is the weight not negative, and not positive?
  Constant<uint64_t> signs_;
};

}  // namespace ulna
