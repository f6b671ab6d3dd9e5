#include "kernels/winograd.h"

#include "kernels/epilogue_inl.h"
#include "runtime/isa.h"

namespace ulna::ULNA_ISA {
namespace {

constexpr float kA = kWinogradNear, kB = kWinogradFar, kA2 = kA * kA, kB2 = kB * kB;

ULNA_INLINE F32 add_scaled(F32 x, float factor, F32 y) { return fma(splat(factor), y, x); }

ULNA_INLINE void spread(const F32 (&d)[4], F32 (&r)[4]) {
  r[0] = d[2] - d[0], r[1] = d[2] + d[1], r[2] = d[2] - d[1], r[3] = d[3] - d[1];
}

ULNA_INLINE void spread(const F32 (&d)[6], F32 (&r)[6]) {
  const F32 near_even = add_scaled(d[4], -kB2, d[2]), near_odd = add_scaled(d[3], -kB2, d[1]);
  const F32 far_even = add_scaled(d[4], -kA2, d[2]), far_odd = add_scaled(d[3], -kA2, d[1]);
  r[0] = add_scaled(add_scaled(d[4], -kA2 - kB2, d[2]), kA2 * kB2, d[0]);
  r[1] = add_scaled(near_even, kA, near_odd);
  r[2] = add_scaled(near_even, -kA, near_odd);
  r[3] = add_scaled(far_even, kB, far_odd);
  r[4] = add_scaled(far_even, -kB, far_odd);
  r[5] = add_scaled(add_scaled(d[5], -kA2 - kB2, d[3]), kA2 * kB2, d[1]);
}

ULNA_INLINE void gather(const F32 (&m)[4], F32 (&y)[2]) { y[0] = m[0] + m[1] + m[2], y[1] = m[1] - m[2] + m[3]; }

ULNA_INLINE void gather(const F32 (&m)[6], F32 (&y)[4]) {
  const F32 near_even = m[1] + m[2], near_odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  y[0] = m[0] + near_even + far_even;
  y[1] = add_scaled(kA * near_odd, kB, far_odd);
  y[2] = add_scaled(kA2 * near_even, kB2, far_even);
  y[3] = add_scaled(add_scaled(m[5], kA2 * kA, near_odd), kB2 * kB, far_odd);
}

template <size_t kSize>
void transform_input(const float* const* pixels, size_t channels, float* to, size_t plane_stride) {
  constexpr size_t kSpan = kSize + 2;
  for_each_vector(channels, [&](size_t channel, auto count) ULNA_ALWAYS {
    F32 across[kSpan][kSpan];
    ULNA_UNROLL
    for (size_t row = 0; row < kSpan; ++row) {
      F32 line[kSpan];
      ULNA_UNROLL
      for (size_t i = 0; i < kSpan; ++i) line[i] = load<F32>(pixels[row * kSpan + i] + channel, count);
      spread(line, across[row]);
    }
    float* plane = to + channel;
    ULNA_UNROLL
    for (size_t column = 0; column < kSpan; ++column) {
      F32 line[kSpan], result[kSpan];
      ULNA_UNROLL
      for (size_t i = 0; i < kSpan; ++i) line[i] = across[i][column];
      spread(line, result);
      ULNA_UNROLL
      for (size_t i = 0; i < kSpan; ++i, advance(plane, plane_stride)) store(plane, result[i]);
    }
  });
}

template <size_t kSize>
void transform_output(const float* from, size_t plane_stride, const WinogradTile& tile) {
  constexpr size_t kSpan = kSize + 2;
  const size_t residual_stride = tile.epilogue.residual_channels, stride = tile.pixel_stride;
  for_each_vector(tile.channels, [&](size_t offset, auto count) ULNA_ALWAYS {
    F32 down[kSpan][kSize];
    const float* plane = from + offset;
    ULNA_UNROLL
    for (size_t column = 0; column < kSpan; ++column) {
      F32 line[kSpan];
      ULNA_UNROLL
      for (size_t i = 0; i < kSpan; ++i, advance(plane, plane_stride)) line[i] = load<F32>(plane);
      gather(line, down[column]);
    }
    const size_t channel = tile.channel + offset;
    const F32 bias = load<F32>(tile.bias + channel);
    ULNA_UNROLL
    for (size_t row = 0; row < kSize; ++row) {
      if (row >= tile.rows) break;
      F32 line[kSpan], result[kSize], sums[kSize][1];
      ULNA_UNROLL
      for (size_t i = 0; i < kSpan; ++i) line[i] = down[i][row];
      gather(line, result);
      ULNA_UNROLL
      for (size_t i = 0; i < kSize; ++i) sums[i][0] = result[i] + bias;
      const size_t pixel = row * tile.row_pixels;
      const float* residual = tile.epilogue.residual;
      finish_tile(sums, tile.epilogue, residual ? residual + pixel * residual_stride : nullptr, residual_stride,
                  channel, tile.columns);
      ULNA_UNROLL
      for (size_t i = 0; i < kSize; ++i) {
        if (i < tile.columns) store(tile.output + (pixel + i) * stride + channel, sums[i][0], count);
      }
    }
  });
}

constexpr WinogradKernels kKernels{{transform_input<2>, transform_output<2>},
                                   {transform_input<4>, transform_output<4>}};

}  // namespace
}  // namespace ulna::ULNA_ISA

ULNA_KERNEL_TABLE(WinogradKernels, kKernels)
