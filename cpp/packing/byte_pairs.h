// Packs weights for kernels/paired_gemm.h.
#pragma once

#include <vector>

#include "kernels/paired_gemm.h"

namespace ulna {

inline constexpr size_t kPairedLanes = 8, kPairedPanelVectors = 2;

// Each vector holds every panel's part in turn.
struct PairedWeights {
  std::vector<int8_t> weights;
  std::vector<uint32_t> offsets;  // without an order, they take the runs to be adjacent
  std::vector<uint8_t> orders;
  std::vector<uint32_t> panels;  // three numbers each: units, joined units, and whether there is an order
  size_t instructions = 0;       // roughly, for each pixel
};

// Appends the panels of [outputs][runs][run_bytes] weights, which lie within 255 of zero. `run_bytes` is whole units.
//
// A pair that could saturate is avoided by giving its panel another order of inputs, or else is split over several
// units that read the same input.
void pack_byte_pairs(const int16_t* weights, size_t outputs, size_t runs, size_t run_bytes, PairedWeights& packed);

}  // namespace ulna
