// What the steps that suppress overlapping boxes share.
#pragma once

#include <cstdint>

#include "runtime/sizes.h"

namespace ulna {

struct Box {
  float low[2], high[2];

  float area() const { return greater(high[0] - low[0], 0.f) * greater(high[1] - low[1], 0.f); }
};

// Intersection over union.
inline float overlap(const Box& a, const Box& b) {
  if (!(a.area() > 0 && b.area() > 0)) return 0;
  const float shared = Box{{greater(a.low[0], b.low[0]), greater(a.low[1], b.low[1])},
                           {lesser(a.high[0], b.high[0]), lesser(a.high[1], b.high[1])}}
                           .area();
  return shared / (a.area() + b.area() - shared);
}

struct Candidate {
  float score;
  uint32_t index;  // of a box, or of a class

  // The better one is the greater, and the earlier wins a tie.
  bool operator<(const Candidate& other) const {
    return score != other.score ? score < other.score : index > other.index;
  }
};

}  // namespace ulna
