// Non-maximum suppression. Candidates come off a heap, so those beyond the limit are never sorted or compared.
#include <algorithm>

#include "runtime/step.h"
#include "steps/general/boxes.h"

namespace ulna {
namespace {

class SuppressionStep : public Step {
 public:
  explicit SuppressionStep(const Arguments& a)
      : images_(a.size("images")),
        classes_(a.size("classes")),
        boxes_(a.size("boxes", 0, UINT32_MAX)),
        limit_(a.size("limit")),
        most_(product(images_, classes_, limit_)),
        inclusive_(a.flag("inclusive")) {
    input_bytes = {product(images_, boxes_, sizeof(Box)), product(images_, classes_, boxes_, sizeof(float)),
                   sizeof(float), sizeof(float)};
    output_bytes = {most_ * sizeof(Pick), most_ * sizeof(float), sizeof(int64_t)};
    shared_bytes = boxes_ * sizeof(Candidate) + lesser(limit_, boxes_) * sizeof(Box);
  }

  void run(Operands operands, const Context& context) const override {
    const float most_overlap = *operands.get<float>(2), least_score = *operands.get<float>(3);
    auto* heap = reinterpret_cast<Candidate*>(context.shared);
    auto* kept = reinterpret_cast<Box*>(heap + boxes_);
    Pick* picks = operands.get<Pick>(4);
    float* picked_scores = operands.get<float>(5);
    size_t total = 0;
    for (size_t row = 0; row < images_ * classes_; ++row) {
      const float* scores = operands.get<float>(1) + row * boxes_;
      size_t left = 0, count = 0;
      for (uint32_t box = 0; box < boxes_; ++box) {
        if (scores[box] > least_score) heap[left++] = {scores[box], box};
      }
      std::make_heap(heap, heap + left);
      while (left && count < limit_) {
        std::pop_heap(heap, heap + left--);
        const Box box = in_order(operands.get<Box>(0)[row / classes_ * boxes_ + heap[left].index]);
        const auto covers = [&](const Box& better) {
          return inclusive_ ? overlap(better, box) >= most_overlap : overlap(better, box) > most_overlap;
        };
        if (std::any_of(kept, kept + count, covers)) continue;
        kept[count++] = box;
        picks[total] = {row / classes_, row % classes_, heap[left].index};
        picked_scores[total++] = heap[left].score;
      }
    }
    std::fill(picks + total, picks + most_, Pick{});
    std::fill(picked_scores + total, picked_scores + most_, 0.f);
    *operands.get<uint64_t>(6) = total;
  }

 private:
  struct Pick {
    uint64_t image, label, box;
  };

  static Box in_order(Box box) {
    for (size_t axis = 0; axis < 2; ++axis) {
      if (box.high[axis] < box.low[axis]) std::swap(box.low[axis], box.high[axis]);
    }
    return box;
  }

  size_t images_, classes_, boxes_, limit_, most_;
  bool inclusive_;
};

const bool registered = register_step<SuppressionStep>("non_max_suppression");

}  // namespace
}  // namespace ulna
