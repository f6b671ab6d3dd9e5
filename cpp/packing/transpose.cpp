#include "packing/transpose.h"

#include <algorithm>
#include <cstring>

#include "runtime/sizes.h"

namespace ulna {
namespace {

using Four = uint32_t __attribute__((vector_size(16)));

// Of 4 rows by 4 adjacent columns. The baseline instruction sets all have these shuffles.
void transpose_square(const std::byte* source, ptrdiff_t row_stride, size_t width, uint32_t* target) {
  const auto load = [&](ptrdiff_t row) {
    Four units;
    std::memcpy(&units, source + row * row_stride, sizeof units);
    return units;
  };
  const Four a = load(0), b = load(1), c = load(2), d = load(3);
  const Four low_ab{a[0], b[0], a[1], b[1]}, high_ab{a[2], b[2], a[3], b[3]};
  const Four low_cd{c[0], d[0], c[1], d[1]}, high_cd{c[2], d[2], c[3], d[3]};
  const auto store = [&](size_t column, Four units) { std::memcpy(target + column * width, &units, sizeof units); };
  store(0, Four{low_ab[0], low_ab[1], low_cd[0], low_cd[1]});
  store(1, Four{low_ab[2], low_ab[3], low_cd[2], low_cd[3]});
  store(2, Four{high_ab[0], high_ab[1], high_cd[0], high_cd[1]});
  store(3, Four{high_ab[2], high_ab[3], high_cd[2], high_cd[3]});
}

}  // namespace

// Rows are often a power of two apart, and so share a set of the cache. Each line is used up before the next is read.
void transpose_units(const StridedUnits& source, size_t width, uint32_t* target) {
  const auto [start, rows, columns, row_stride, column_stride] = source;
  constexpr size_t kColumns = 2 * kCacheLine / sizeof(uint32_t);
  for (size_t first = 0; first < columns; first += kColumns) {
    const size_t count = lesser(kColumns, columns - first);
    const std::byte* const corner = start + ptrdiff_t(first) * column_stride;
    uint32_t* const block = target + first * width;
    if (rows < width) std::fill_n(block, count * width, 0);
    size_t row = 0;
    for (; column_stride == sizeof(uint32_t) && count % 4 == 0 && row + 4 <= rows; row += 4) {
      for (size_t column = 0; column < count; column += 4)
        transpose_square(corner + ptrdiff_t(row) * row_stride + column * sizeof(uint32_t), row_stride, width,
                         block + column * width + row);
    }
    for (; row < rows; ++row) {
      const std::byte* unit = corner + ptrdiff_t(row) * row_stride;
      for (size_t column = 0; column < count; ++column, unit += column_stride)
        std::memcpy(block + column * width + row, unit, sizeof(uint32_t));
    }
  }
}

}  // namespace ulna
