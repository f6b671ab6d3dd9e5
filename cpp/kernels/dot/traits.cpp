#include "kernels/traits.h"

#include "simd/simd.h"

namespace ulna::ULNA_ISA {

constexpr IsaTraits kTraits{{}, kLanes, kRegisters / 8, kHasDotBytes, kDotBytesIsSigned, kSplitsWords, kPairsDepth};

}  // namespace ulna::ULNA_ISA

ULNA_KERNEL_TABLE(IsaTraits, kTraits)
