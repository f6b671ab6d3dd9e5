// Kernels that move bytes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ulna {

// `count` runs of `bytes` bytes, with the distances between their starts.
struct Runs {
  std::byte* to;
  const std::byte* from;
  size_t count, bytes;
  ptrdiff_t to_stride, from_stride;
};

// One stretch of an output row: a copy from the input row, or the fill pattern if `from` is negative.
struct Piece {
  int32_t from, bytes;
};

// 16 bytes picked from a 16-byte window of each pixel. An index with its top bit set gives 0.
struct ByteSelection {
  const std::byte* from;
  size_t stride;
  uint8_t indices[16];
};

struct CopyKernels {
  // For each pixel, stores a | b, or with `merges` ORs that into what is there.
  void (*select_bytes)(std::byte* to, size_t stride, size_t pixels, const ByteSelection& a, const ByteSelection& b,
                       bool merges);
  void (*copy_runs)(const Runs&);
  // `pattern` repeats every 8 bytes.
  void (*copy_pieces)(std::byte* to, const std::byte* from, const Piece* pieces, size_t count, uint64_t pattern);
  // to[c][r] = from[r][c], for 4-byte elements and strides counted in them.
  void (*transpose)(uint32_t* to, size_t to_stride, const uint32_t* from, size_t from_stride, size_t rows,
                    size_t columns);
};

}  // namespace ulna
