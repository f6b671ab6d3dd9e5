#include "kernels/finite.h"

#include "runtime/isa.h"
#include "simd/simd.h"

namespace ulna::ULNA_ISA {
namespace {

// Adding 1 to an exponent of all ones carries into the sign bit.
template <class Bits, size_t kFractionBits>
bool all_finite(const std::byte* from, size_t bytes) {
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1), kOne = Bits{1} << kFractionBits, kExponent = kSign - kOne;
  const auto carried = [](U8 values) ULNA_ALWAYS { return ((Vector<Bits>)values & kExponent) + kOne; };
  Vector<Bits> found{};
  for (; bytes >= 4 * kVectorBytes; bytes -= 4 * kVectorBytes) {
    ULNA_UNROLL
    for (size_t i = 0; i < 4; ++i, from += kVectorBytes) found |= carried(load<U8>(from));
  }
  for_each_vector<kVectorBytes>(
      bytes, [&](size_t i, auto count) ULNA_ALWAYS { found |= carried(load_bytes(from + i, count)); });
  return reduce_lanes((U32)(found & kSign), [](U32 a, U32 b) ULNA_ALWAYS { return a | b; })[0] == 0;
}

constexpr FiniteKernels kKernels{{all_finite<uint16_t, 10>, all_finite<uint32_t, 23>, all_finite<uint64_t, 52>}};

}  // namespace
}  // namespace ulna::ULNA_ISA

ULNA_KERNEL_TABLE(FiniteKernels, kKernels)
