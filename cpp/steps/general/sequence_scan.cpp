#include "steps/general/sequence_scan.h"

#include <cstring>

#include "runtime/float_mode.h"
#include "steps/general/types.h"

namespace ulna {

template <class T>
static size_t read_length(const std::byte* lengths, size_t row, size_t time) {
  const T length = reinterpret_cast<const T*>(lengths)[row];
  if (static_cast<size_t>(length) <= time) return static_cast<size_t>(length);
  throw InvalidArgumentError("expected sequence lengths from 0 to " + std::to_string(time) + ", found " +
                             std::to_string(length));
}

RecurrentStep::RecurrentStep(const Arguments& a, size_t element_bytes, size_t sums, size_t cell_bytes)
    : kernels_(kernels_for<CellKernels>(a.isa)),
      batch_(a.size("batch", 1)),
      size_(a.size("size", 1)),
      sums_(sums),
      time_(a.size("time")),
      element_bytes_(element_bytes),
      reverse_(a.flag("reverse")),
      flushes_(element_bytes == sizeof(float)),
      zero_(static_cast<int>(a.integer("zero_point", INT8_MIN, INT8_MAX))) {
  const size_t hidden_bytes = product(batch_, size_, element_bytes);
  input_bytes = {product(time_, batch_, a.size("width"), element_bytes), hidden_bytes};
  output_bytes = {product(time_, hidden_bytes), hidden_bytes};
  if (cell_bytes) {
    input_bytes.push_back(product(batch_, cell_bytes));
    output_bytes.push_back(input_bytes.back());
  }
  if (a.has("length_type")) {
    input_bytes.push_back(batch_ * a.type("length_type").size);
    read_length_ = Integers::visit(a.type("length_type"), []<class T>(T) { return &read_length<T>; });
  }
  const size_t from_input_bytes = product(time_, batch_, sums, kSumBytes);
  lengths_at_ = reserve(batch_ * sizeof(size_t));
  from_input_at_ = reserve(from_input_bytes);
  input_product_ = subprogram(a, "input_product", input_bytes[0], from_input_bytes);
}

void RecurrentStep::run(Operands operands, const Context& context) const {
  const size_t results = input_bytes.size(), row_bytes = size_ * element_bytes_;
  std::byte *y = operands.get(results), *hidden = operands.get(results + 1);
  auto* lengths = reinterpret_cast<size_t*>(context.shared + lengths_at_);
  for (size_t row = 0; row < batch_; ++row) {
    lengths[row] = read_length_ ? read_length_(operands.get(results - 1), row, time_) : time_;
  }
  for (size_t state = 1; state < output_bytes.size(); ++state) {
    std::memcpy(operands.get(results + state), operands.get(state), output_bytes[state]);
  }

  Moment now{context, context.shared, nullptr, hidden, operands.get(results + output_bytes.size() - 1),
             nullptr, lengths,        0};
  now.context.shared += own_bytes_;
  std::byte* from_input = context.shared + from_input_at_;
  multiply(*input_product_, operands.get(0), from_input, now.context);
  const FloatMode mode(flushes_ ? FloatMode::kFlush : FloatMode::kKeep);  // states may decay for ever
  for (size_t done = 0; done < time_; ++done) {
    now.time = reverse_ ? time_ - 1 - done : done;
    now.from_input = from_input + now.time * batch_ * sums_ * kSumBytes;
    now.y = y + now.time * batch_ * row_bytes;
    advance(now);
    if (!read_length_) {
      now.hidden = now.y;
      continue;
    }
    for (size_t row = 0; row < batch_; ++row) {
      std::byte* result = now.y + row * row_bytes;
      if (now.is_running(row)) {
        std::memcpy(hidden + row * row_bytes, result, row_bytes);
      } else {
        std::memset(result, zero_, row_bytes);
      }
    }
  }

  if (now.hidden != hidden) std::memcpy(hidden, now.hidden, output_bytes[1]);
  for (size_t row = 0; read_length_ && row < batch_; ++row) {
    for (size_t state = 1; lengths[row] == 0 && state < output_bytes.size(); ++state) {
      const size_t bytes = output_bytes[state] / batch_;
      std::memset(operands.get(results + state) + row * bytes, state == 1 ? zero_ : 0, bytes);
    }
  }
}

}  // namespace ulna
