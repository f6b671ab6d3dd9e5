// Walks a tensor row by row, along with others that broadcast against it.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace ulna {

class Rows {
 public:
  static constexpr size_t kMostOperands = 3;
  // A number of elements in each operand.
  using Offsets = std::array<size_t, kMostOperands>;

  Rows(const std::vector<size_t>& shape, const std::vector<std::vector<size_t>>& operand_shapes);

  size_t size() const { return size_; }
  size_t operand_size(size_t operand) const { return operand_sizes_[operand]; }
  size_t length() const { return axes_[0].size; }
  // Whether the operand has one element for a whole row.
  bool repeats(size_t operand) const { return axes_[0].strides[operand] == 0; }

  // Calls body(where the row starts in the tensor, where it starts in each operand).
  template <class Body>
  void for_each(const Body& body) const {
    size_t position[kMostAxes] = {};
    Offsets offsets{};
    for (size_t start = 0; start < size_; start += length()) {
      body(start, offsets);
      for (size_t axis = 1; axis < axes_.size(); ++axis) {
        const auto& [size, strides] = axes_[axis];
        const bool wraps = ++position[axis] == size;
        for (size_t i = 0; i < kMostOperands; ++i) offsets[i] += wraps ? strides[i] * (1 - size) : strides[i];
        if (!wraps) break;
        position[axis] = 0;
      }
    }
  }

 private:
  static constexpr size_t kMostAxes = 64;  // as in NumPy
  struct Axis {
    size_t size;
    Offsets strides;
  };

  std::vector<Axis> axes_;  // innermost first, and merged wherever every operand allows
  size_t size_ = 1;
  Offsets operand_sizes_{1, 1, 1};
};

}  // namespace ulna
