// Pooling and linear resizing: kernels that make each output pixel from a few input pixels.
#pragma once

#include "kernels/elementwise.h"
#include "kernels/window.h"

namespace ulna {

// How a result becomes an output element: floats are clamped, and quantised values rounded and clamped.
struct OutputRange {
  float low, high;
  int32_t zero_point;
};

// One output row of one image.
struct PoolingRow {
  const Window* window;
  const void* image;
  void* output;
  size_t row;
  // For each pixel of the row, what its sum is multiplied by. A maximum only needs the output's range.
  const float* multipliers;
  int32_t input_zero;
  OutputRange range;
};

// Where one output index falls between two input indices.
struct Samples {
  const int32_t *first, *second;
  const float* weight;
};

// Indexed by StoredType, and then float.
inline constexpr size_t kFloatType = kStoredTypes, kRealTypes = kStoredTypes + 1;

struct PoolingKernels {
  void (*maximum[kRealTypes])(const PoolingRow&);
  void (*average[kRealTypes])(const PoolingRow&);
  // Interpolates one input row to `pixels` pixels of centred floats. It may write up to a vector too much.
  void (*resize_across[kRealTypes])(const void* row, int32_t zero, Samples, size_t pixels, size_t channels,
                                    float* output);
  void (*resize_down[kRealTypes])(const float* upper, const float* lower, float weight, float multiplier, OutputRange,
                                  void* output, size_t count);
};

}  // namespace ulna
