#include "kernels/dynamic.h"

#include "runtime/isa.h"
#include "simd/simd.h"

namespace ulna::ULNA_ISA {
namespace {

// The range always holds 0, so the zeros that pad the last vector change nothing.
void extend_range(const float* x, size_t count, float& low, float& high) {
  const auto least = [](F32 a, F32 b) ULNA_ALWAYS { return b < a ? b : a; };
  const auto most = [](F32 a, F32 b) ULNA_ALWAYS { return b > a ? b : a; };
  F32 lows = splat(low), highs = splat(high);
  for_each_vector(count, [&](size_t i, auto n) ULNA_ALWAYS {
    const F32 value = load<F32>(x + i, n);
    lows = least(lows, value), highs = most(highs, value);
  });
  low = reduce_lanes(lows, least)[0], high = reduce_lanes(highs, most)[0];
}

void rescale(const Rescale& job) {
  Rescale r = job;
  for (; r.rows > 0; --r.rows, r.sums += r.columns, r.output += r.columns) {
    for_each_vector(r.columns, [&](size_t i, auto n) ULNA_ALWAYS {
      const U32 exact =
          load<U32>(r.sums + i, n) - load<U32>(r.column_sums + i, n) * static_cast<uint32_t>(r.zero_point);
      store(r.output + i, to_float((I32)exact) * load<F32>(r.scales + i, n) + load<F32>(r.bias + i, n), n);
    });
  }
}

constexpr DynamicKernels kKernels{extend_range, rescale};

}  // namespace
}  // namespace ulna::ULNA_ISA

ULNA_KERNEL_TABLE(DynamicKernels, kKernels)
