// The inner loop of a byte product for Arm's SMMLA, which multiplies two pixels by two channels over eight bytes.
#pragma once

#include "simd/simd.h"

namespace ulna::ULNA_ISA {

// Adds 2 * `pairs` steps of depth to a tile, and moves `weights` past them.
template <size_t kPixels, size_t kVectors>
ULNA_INLINE void accumulate_pairs(I32 (&sums)[kPixels][kVectors], const std::byte* (&inputs)[kPixels],
                                  const std::byte*& weights, const uint32_t* offsets, size_t pairs)
#ifndef ULNA_I8MM
    ;
#else
{
  using Halves = Vector<int64_t>;
  constexpr size_t kCouples = divide_up(kPixels, 2);
  // A last pixel that has no partner is paired with itself.
  const auto partner = [](size_t p) ULNA_ALWAYS { return lesser(p + 1, kPixels - 1); };
  // Turns two rows of four channels into two 2x2 blocks, or back.
  const auto exchange = [](I32& a, I32& b) ULNA_ALWAYS {
    const Halves first = (Halves)a, second = (Halves)b;
    a = (I32)interleave<0>(first, second), b = (I32)interleave<1>(first, second);
  };

  I32 blocks[kCouples][2 * kVectors];
  ULNA_UNROLL
  for (size_t i = 0; i < kCouples * kVectors; ++i) {
    const size_t c = i / kVectors, v = i % kVectors;
    exchange(blocks[c][2 * v] = sums[2 * c][v], blocks[c][2 * v + 1] = sums[partner(2 * c)][v]);
  }

  for (const uint32_t* const end = offsets + 2 * pairs; offsets != end; offsets += 2) {
    const size_t first = offsets[0], second = offsets[1];
    I32 couples[kCouples];
    // The two steps are adjacent, except where a run of the window ends between them.
    if (__builtin_expect(second == first + 4, true)) {
      ULNA_UNROLL
      for (size_t c = 0; c < kCouples; ++c)
        couples[c] = (I32)Halves{load<int64_t>(inputs[2 * c] + first), load<int64_t>(inputs[partner(2 * c)] + first)};
    } else {
      ULNA_UNROLL
      for (size_t c = 0; c < kCouples; ++c) {
        const std::byte *a = inputs[2 * c], *b = inputs[partner(2 * c)];
        couples[c] = I32{load<int32_t>(a + first), load<int32_t>(a + second), load<int32_t>(b + first),
                         load<int32_t>(b + second)};
      }
    }
    ULNA_UNROLL
    for (size_t v = 0; v < 2 * kVectors; ++v, weights += kVectorBytes) {
      const I32 channels = load<I32>(weights);
      ULNA_UNROLL
      for (size_t c = 0; c < kCouples; ++c) blocks[c][v] = multiply_matrices(blocks[c][v], couples[c], channels);
    }
  }

  ULNA_UNROLL
  for (size_t i = 0; i < kCouples * kVectors; ++i) {
    const size_t c = i / kVectors, v = i % kVectors;
    exchange(blocks[c][2 * v], blocks[c][2 * v + 1]);
    sums[2 * c][v] = blocks[c][2 * v], sums[partner(2 * c)][v] = blocks[c][2 * v + 1];
  }
}
#endif

}  // namespace ulna::ULNA_ISA
