// Winograd's transforms for 3x3 convolutions: F(2, 3) and F(4, 3), in two dimensions.
#pragma once

#include "kernels/epilogue.h"

namespace ulna {

// For floats, F(4, 3) evaluates at 0, infinity, and plus and minus these. Near reciprocals lose less precision
// than 1 and 2.
inline constexpr float kWinogradNear = 0.625f, kWinogradFar = 1.5f;

// The output pixels of one tile. Strides count elements.
struct WinogradTile {
  void* output;
  size_t rows, columns;  // fewer than the tile's at the image's edge
  size_t row_pixels, pixel_stride;
  size_t channel, channels;  // the part of each pixel to compute
  const void* bias;          // float or int32
  FloatEpilogue epilogue;
  const float* scales;
  Requantization requantization;
};

struct WinogradTransforms {
  // Each of the (size + 2)^2 `pixels` has `channels` elements. Plane i of the result is at `to + i * plane_stride`,
  // and is written in whole vectors.
  void (*input)(const std::byte* const* pixels, size_t channels, uint32_t* to, size_t plane_stride);
  void (*output)(const uint32_t* from, size_t plane_stride, const WinogradTile&);
};

// Each for tiles of 2 and of 4.
struct WinogradKernels {
  WinogradTransforms floats[2];
  // From bytes to words, and from int32 to bytes. Weights are scaled to be whole, so these are exact, as long as the
  // sums without their bias lie within 2^29 for tiles of 2 and 2^25 for tiles of 4.
  WinogradTransforms unsigned_bytes[2], signed_bytes[2];
};

}  // namespace ulna
