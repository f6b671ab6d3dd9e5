#include "kernels/copy.h"

#include "runtime/isa.h"
#include "simd/simd.h"

namespace ulna::ULNA_ISA {
namespace {

template <class Copy>
ULNA_INLINE void for_each_run(Runs runs, const Copy& copy) {
  for (; runs.count > 0; --runs.count, runs.to += runs.to_stride, runs.from += runs.from_stride)
    copy(runs.to, runs.from);
}

template <size_t bytes>
void copy_fixed_runs(const Runs& runs) {
  for_each_run(runs, [](std::byte* to, const std::byte* from) { __builtin_memcpy(to, from, bytes); });
}

void copy_runs(const Runs& runs) {
  // Beyond this, the C library's choice of instructions repays the call.
  constexpr size_t kLongRun = 2048;
  const size_t bytes = runs.bytes;
  if (bytes == 1) return copy_fixed_runs<1>(runs);
  if (bytes == 2) return copy_fixed_runs<2>(runs);
  if (bytes == 4) return copy_fixed_runs<4>(runs);
  if (bytes == 8) return copy_fixed_runs<8>(runs);
  if (bytes == 16) return copy_fixed_runs<16>(runs);
  if (bytes == 32) return copy_fixed_runs<32>(runs);
  if (bytes > kLongRun)
    return for_each_run(runs, [=](std::byte* to, const std::byte* from) { __builtin_memcpy(to, from, bytes); });
  for_each_run(runs, [=](std::byte* to, const std::byte* from) { copy_bytes(to, from, bytes); });
}

void copy_pieces(std::byte* to, const std::byte* from, const Piece* pieces, size_t count, uint64_t pattern) {
  const U8 filler = (U8)(pattern - Vector<uint64_t>{});
  for (size_t index = 0; index < count; ++index) {
    const Piece piece = pieces[index];
    if (piece.from < 0) {
      fill_bytes(to, filler, piece.bytes);
    } else {
      copy_bytes(to, from + piece.from, piece.bytes);
    }
    to += piece.bytes;
  }
}

// Element i of each of `count` vectors, then element i + 1 of each, and so on. `count` is a power of two.
template <size_t count>
ULNA_INLINE void zip(I32 (&vectors)[count]) {
  ULNA_UNROLL
  for (size_t round = 1; round < count; round *= 2) {
    I32 next[count];
    ULNA_UNROLL
    for (size_t v = 0; v < count / 2; ++v) {
      const I32 a = vectors[v], b = vectors[v + count / 2];
      next[2 * v] = shuffle(a, b, [](size_t i) { return i / 2 + i % 2 * kLanes; });
      next[2 * v + 1] = shuffle(a, b, [](size_t i) { return kLanes / 2 + i / 2 + i % 2 * kLanes; });
    }
    ULNA_UNROLL
    for (size_t v = 0; v < count; ++v) vectors[v] = next[v];
  }
}

// Vector `part` of the three that hold a, b and c interleaved.
template <size_t part>
ULNA_INLINE I32 zip_three(I32 a, I32 b, I32 c) {
  const I32 ab =
      shuffle(a, b, [](size_t i) { return (part * kLanes + i) / 3 + ((part * kLanes + i) % 3 == 1) * kLanes; });
  return shuffle(ab, c, [](size_t i) { return (part * kLanes + i) % 3 == 2 ? (part * kLanes + i) / 3 + kLanes : i; });
}

void transpose(uint32_t* to, size_t to_stride, const uint32_t* from, size_t from_stride, size_t rows, size_t columns) {
  if (rows == 3 && to_stride == 3) {  // planes of colour into pixels
    for (; columns >= kLanes; columns -= kLanes, from += kLanes, to += 3 * kLanes) {
      const I32 a = load<I32>(from), b = load<I32>(from + from_stride), c = load<I32>(from + 2 * from_stride);
      store(to, zip_three<0>(a, b, c));
      store(to + kLanes, zip_three<1>(a, b, c));
      store(to + 2 * kLanes, zip_three<2>(a, b, c));
    }
  }
  for (size_t column = 0; column < columns; column += kLanes) {
    const size_t width = lesser(kLanes, columns - column);
    for (size_t row = 0; row < rows; row += kLanes) {
      const size_t height = lesser(kLanes, rows - row);
      I32 block[kLanes];
      ULNA_UNROLL
      for (size_t r = 0; r < kLanes; ++r)
        block[r] = r < height ? load<I32>(from + (row + r) * from_stride + column, width) : I32{};
      zip(block);
      ULNA_UNROLL
      for (size_t c = 0; c < kLanes; ++c) {
        if (c < width) store(to + (column + c) * to_stride + row, block[c], height);
      }
    }
  }
}

void select_bytes(std::byte* to, size_t stride, size_t pixels, const ByteSelection& a, const ByteSelection& b,
                  bool merges) {
  const Bytes16 a_indices = load<Bytes16>(a.indices), b_indices = load<Bytes16>(b.indices);
  const size_t a_stride = a.stride, b_stride = b.stride;
  for (const std::byte *x = a.from, *y = b.from; pixels > 0; --pixels, to += stride, x += a_stride, y += b_stride) {
    const Bytes16 picked = pick_bytes(load<Bytes16>(x), a_indices) | pick_bytes(load<Bytes16>(y), b_indices);
    store(to, merges ? picked | load<Bytes16>(to) : picked);
  }
}

constexpr CopyKernels kKernels{select_bytes, copy_runs, copy_pieces, transpose};

}  // namespace
}  // namespace ulna::ULNA_ISA

ULNA_KERNEL_TABLE(CopyKernels, kKernels)
