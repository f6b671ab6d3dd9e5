// The end of an SSD detector. Of its thousands of boxes only a few are reported, so candidates come off a heap and
// are decoded only then. Scores stay as they are stored, which keeps their order.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/step.h"
#include "steps/general/boxes.h"
#include "steps/general/types.h"

namespace ulna {
namespace {

using Elements = TypeList<float, int8_t, uint8_t, int16_t>;

struct Detection {
  Box box;
  float score;
  uint32_t anchor, label;
};

// How one input is stored.
class Decoder {
 public:
  explicit Decoder(const Arguments& a)
      : type(a.type("type")),
        scale_(a.real("scale")),
        zero_point_(a.real("zero_point")),
        read_(Elements::visit(type, []<class T>(T) {
          return +[](const std::byte* values, size_t i) -> float { return reinterpret_cast<const T*>(values)[i]; };
        })) {}

  float real(float stored) const { return (stored - zero_point_) * scale_; }
  float at(const std::byte* values, size_t index) const { return real(read_(values, index)); }

  const ElementType type;

 private:
  float scale_, zero_point_;
  float (*read_)(const std::byte*, size_t);
};

// NaN is passed over, unless there is nothing else.
template <class T>
T largest(const T* values, size_t count) {
  using Vector [[gnu::vector_size(16)]] = T;
  constexpr size_t kLanes = sizeof(Vector) / sizeof(T);
  const auto better = [](auto best, auto x) { return ((best < x) | (best != best)) ? x : best; };
  T best = values[0];
  if (count < kLanes) {
    for (size_t i = 1; i < count; ++i) best = better(best, values[i]);
    return best;
  }
  Vector lanes, next;
  std::memcpy(&lanes, values + count - kLanes, sizeof lanes);
  for (size_t i = 0; i + kLanes < count; i += kLanes) {
    std::memcpy(&next, values + i, sizeof next);
    lanes = better(lanes, next);
  }
  for (size_t lane = 0; lane < kLanes; ++lane) best = better(best, T{lanes[lane]});
  return best;
}

class DetectionStep : public Step {
 public:
  explicit DetectionStep(const Arguments& a)
      : encodings_(a.group("encodings")),
        scores_(a.group("scores")),
        anchors_(a.group("anchors")),
        boxes_(a.size("boxes", 0, UINT32_MAX)),
        encoding_size_(a.size("encoding_size", 4)),
        classes_(a.size("classes", 1, UINT32_MAX)),
        columns_(a.size("columns", classes_)),
        max_detections_(a.size("max_detections")),
        classes_per_detection_(a.size("classes_per_detection", 1)),
        per_class_(lesser(a.size("detections_per_class"), max_detections_)),
        rows_(product(max_detections_, classes_per_detection_)),
        regular_(a.flag("regular")),
        score_threshold_(a.real("score_threshold")),
        overlap_threshold_(a.real("overlap_threshold")),
        scales_(a.array<float>("scales", 4)),
        detect_(Elements::visit(scores_.type, []<class T>(T) { return &DetectionStep::detect<T>; })) {
    input_bytes = {product(boxes_, encoding_size_, encodings_.type.size), product(boxes_, columns_, scores_.type.size),
                   product(boxes_, 4, anchors_.type.size)};
    output_bytes = {rows_ * sizeof(Box), rows_ * sizeof(float), rows_ * sizeof(float), sizeof(float)};
    shared_bytes = greater(boxes_, classes_) * sizeof(Candidate) +
                   2 * lesser(max_detections_, product(boxes_, classes_)) * sizeof(Detection);
  }

  void run(Operands operands, const Context& context) const override {
    for (size_t i = 0; rows_ && i < 3; ++i) std::memset(operands.get(3 + i), 0, output_bytes[i]);
    auto* candidates = reinterpret_cast<Candidate*>(context.shared);
    auto* found = reinterpret_cast<Detection*>(candidates + greater(boxes_, classes_));
    *operands.get<float>(6) = rows_ && boxes_ ? static_cast<float>((this->*detect_)(operands, candidates, found)) : 0;
  }

 private:
  Box decode(Operands operands, size_t index) const {
    const auto anchor = [&](size_t i) -> double { return anchors_.at(operands.get(2), 4 * index + i); };
    const auto offset = [&](size_t i) {
      return encodings_.at(operands.get(0), encoding_size_ * index + i) / double{scales_[i]};
    };
    Box box;
    for (size_t axis = 0; axis < 2; ++axis) {
      const auto centre = static_cast<float>(offset(axis) * anchor(2 + axis) + anchor(axis));
      const auto half = static_cast<float>(0.5 * std::exp(offset(2 + axis)) * anchor(2 + axis));
      box.low[axis] = centre - half;
      box.high[axis] = centre + half;
    }
    return box;
  }

  // Puts up to `limit` boxes that reach `threshold` in `kept`, best first, and returns their number.
  template <class Score>
  size_t suppress(Operands operands, const Score& score_of, float threshold, size_t limit, Candidate* heap,
                  Detection* kept) const {
    size_t left = 0, count = 0;
    for (uint32_t box = 0; box < boxes_; ++box) {
      const float score = scores_.real(score_of(box));
      if (score >= threshold) heap[left++] = {score, box};
    }
    std::make_heap(heap, heap + left);
    while (left && count < limit) {
      std::pop_heap(heap, heap + left--);
      const Box box = decode(operands, heap[left].index);
      const auto covers = [&](const Detection& better) { return overlap(better.box, box) > overlap_threshold_; };
      if (std::none_of(kept, kept + count, covers)) kept[count++] = {box, heap[left].score, heap[left].index, 0};
    }
    return count;
  }

  static void report(Operands operands, size_t row, const Box& box, uint32_t label, float score) {
    operands.get<Box>(3)[row] = box;
    operands.get<float>(4)[row] = static_cast<float>(label);
    operands.get<float>(5)[row] = score;
  }

  template <class T>
  size_t detect(Operands operands, Candidate* candidates, Detection* found) const {
    const T* scores = operands.get<const T>(1) + (columns_ - classes_);
    return regular_ ? detect_by_class(operands, scores, candidates, found)
                    : detect_by_best_class(operands, scores, candidates, found);
  }

  template <class T>
  size_t detect_by_best_class(Operands operands, const T* scores, Candidate* candidates, Detection* found) const {
    const auto best = [&](size_t box) { return largest(scores + box * columns_, classes_); };
    const size_t count = suppress(operands, best, score_threshold_, max_detections_, candidates, found);
    const size_t labels = lesser(classes_per_detection_, classes_);
    for (size_t place = 0; place < count; ++place) {
      const T* own = scores + found[place].anchor * columns_;
      for (uint32_t label = 0; label < classes_; ++label) {
        candidates[label] = {greater(-std::numeric_limits<float>::infinity(), float(own[label])), label};  // no NaN
      }
      std::partial_sort(candidates, candidates + labels, candidates + classes_, [](auto a, auto b) { return b < a; });
      for (size_t rank = 0; rank < labels; ++rank) {
        const uint32_t label = candidates[rank].index;
        report(operands, place * classes_per_detection_ + rank, found[place].box, label, scores_.real(own[label]));
      }
    }
    return count;
  }

  template <class T>
  size_t detect_by_class(Operands operands, const T* scores, Candidate* candidates, Detection* found) const {
    size_t count = 0;
    for (uint32_t label = 0; label < classes_; ++label) {
      // Once the list is full, a box that is worse than all on it can neither join it nor suppress one that does.
      const float threshold = count == max_detections_ ? found[count - 1].score : score_threshold_;
      const auto own = [&](size_t box) { return scores[box * columns_ + label]; };
      const size_t end = count + suppress(operands, own, threshold, per_class_, candidates, found + count);
      for (Detection* next = found + count; next != found + end; ++next) {
        next->label = label;
        std::rotate(std::partition_point(found, next, [&](auto& d) { return d.score >= next->score; }), next, next + 1);
      }
      count = lesser(end, max_detections_);
    }
    for (size_t row = 0; row < count; ++row) report(operands, row, found[row].box, found[row].label, found[row].score);
    return count;
  }

  Decoder encodings_, scores_, anchors_;
  size_t boxes_, encoding_size_, classes_, columns_, max_detections_, classes_per_detection_, per_class_, rows_;
  bool regular_;
  float score_threshold_, overlap_threshold_;
  Constant<float> scales_;
  size_t (DetectionStep::*detect_)(Operands, Candidate*, Detection*) const;
};

const bool registered = register_step<DetectionStep>("detection_post_process");

}  // namespace
}  // namespace ulna
