#include "steps/general/rows.h"

#include "runtime/error.h"

namespace ulna {

Rows::Rows(const std::vector<size_t>& shape, const std::vector<std::vector<size_t>>& operand_shapes) {
  require(shape.size() <= kMostAxes && operand_shapes.size() <= kMostOperands, "too many axes or operands");
  for (size_t from_end = 1; from_end <= shape.size(); ++from_end) {
    Axis axis{shape[shape.size() - from_end], {}};
    bool merges = !axes_.empty();
    for (size_t i = 0; i < operand_shapes.size(); ++i) {
      const auto& own = operand_shapes[i];
      const size_t size = from_end <= own.size() ? own[own.size() - from_end] : 1;
      require(size == 1 || size == axis.size, "the shapes do not broadcast");
      axis.strides[i] = size == 1 ? 0 : operand_sizes_[i];
      operand_sizes_[i] = product(operand_sizes_[i], size);
      merges = merges && axis.strides[i] == axes_.back().strides[i] * axes_.back().size;
    }
    size_ = product(size_, axis.size);
    if (merges) {
      axes_.back().size *= axis.size;
    } else if (axis.size != 1) {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) axes_.push_back({1, {1, 1, 1}});
}

}  // namespace ulna
