// Depthwise convolution.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/window.h"
#include "runtime/isa.h"

namespace ulna {

struct FloatDepthwiseKernels {
  // Computes some rows of one image. `output` and the residual are at the first of them.
  // The weights are [vector of channels][bias, then each tap][lane].
  void (*rows)(const Window&, const float* weights, const FloatEpilogue&, const float* image, float* output,
               Range rows);

  // The same for a few channels and strides of 1. It slides down the image, and takes the inside of a row as one run
  // of elements, so that vectors are full. The weights are [vector of that run][bias, then each column's taps][lane],
  // and repeat after `period` vectors. Slopes are those of a whole row, and a residual has every channel.
  void (*columns)(const Window&, const float* weights, size_t period, const FloatEpilogue&, const float* image,
                  float* output, Range rows);
};

// Integer depthwise works on staged rows in which each tap is a fixed distance from its output element. A row is
// then just a run of elements whose weights repeat, and vectors are full whatever the number of channels.
//
// A chunk is as many elements as a vector has bytes. Taps go in groups, four bytes or two words, that are interleaved
// for the dot product. That leaves a chunk's elements in a mixed order, which the weights share and packing undoes.
struct IntegerDepthwise {
  const std::byte* staged;
  size_t row_bytes;
  // Either groups cover one row of a window of this height and stride, and each interleaved input row serves all the
  // output rows that read it; or both are 1, groups cover the whole window, and `row_bytes` is between output rows.
  size_t height, stride;
  const uint32_t* tap_offsets;
  size_t groups;

  const std::byte* weights;  // [phase][bias, scale, then each group's rows][4 vectors]
  size_t phases;             // after this many chunks, the channels line up again

  std::byte* output;
  size_t rows, row_elements;
  Requantization requantization;
  bool has_word_output;
};

struct IntegerDepthwiseKernels : UsesDotProduct {
  void (*words)(const IntegerDepthwise&);
  void (*bytes)(const IntegerDepthwise&);  // null without a byte dot product
};

ULNA_INLINE constexpr bool has_column_kernel(const Window& window) {
  return (window.y.kernel == 3 || window.y.kernel == 5) && window.y.stride == 1 && window.y.dilation == 1 &&
         window.x.stride == 1;
}

// The windows that have a sliding integer kernel.
ULNA_INLINE constexpr bool slides_down(const Window& window) {
  return ((window.y.kernel == 3 && window.x.kernel <= 3) || window.y.kernel == 5) && window.y.stride <= 2 &&
         window.y.dilation == 1;
}

}  // namespace ulna
