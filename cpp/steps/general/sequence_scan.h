// The walk along time that recurrent steps share. Their matrix products are subprograms, and x's is done for all
// time steps at once.
#pragma once

#include <optional>
#include <utility>

#include "kernels/general/cells.h"
#include "steps/subprogram.h"

namespace ulna {

// Operands: x, the states and perhaps the lengths; then the outputs of all time steps, and the states.
class RecurrentStep : public Step {
 public:
  void run(Operands operands, const Context& context) const final;

 protected:
  // Floats and exact integer sums both take this much.
  static constexpr size_t kSumBytes = 4;

  // One time step of the whole batch.
  struct Moment {
    Context context;  // for subprograms
    std::byte *buffers, *from_input, *hidden, *cell, *y;
    const size_t* lengths;
    size_t time;

    bool is_running(size_t row) const { return time < lengths[row]; }
  };

  // `sums` is the number of x's products for each sequence and time step, and `cell_bytes` a sequence's second state.
  RecurrentStep(const Arguments& a, size_t element_bytes, size_t sums, size_t cell_bytes = 0);

  // Sets `y`, and updates the cell of each running sequence.
  virtual void advance(const Moment& now) const = 0;

  // Returns the new buffer's offset from `Moment::buffers`.
  size_t reserve(size_t bytes) {
    bytes = round_up(bytes, kCacheLine);
    shared_bytes += bytes;
    return std::exchange(own_bytes_, own_bytes_ + bytes);
  }

  // A product of a batch of rows, and the buffer of its results.
  struct Product {
    std::optional<Subprogram> program;
    size_t offset = 0;

    template <class Sum>
    const Sum* of(void* x, const Moment& now) const {
      multiply(*program, static_cast<std::byte*>(x), now.buffers + offset, now.context);
      return reinterpret_cast<const Sum*>(now.buffers + offset);
    }
  };

  Product batch_product(const Arguments& a, const char* name, size_t inputs, size_t outputs) {
    const size_t bytes = product(batch_, outputs, kSumBytes);
    return {subprogram(a, name, product(batch_, inputs, element_bytes_), bytes), reserve(bytes)};
  }

  // Null if it is neither given nor needed.
  template <class T>
  const T* constant(const Arguments& a, const char* name, size_t count, bool needed = true) {
    if (!needed && !a.has(name)) return nullptr;
    return static_cast<const T*>(constants_.emplace_back(a.array<T>(name, count).owner).get());
  }

  const CellKernels& kernels_;
  const size_t batch_, size_, sums_;

 private:
  static void multiply(const Subprogram& program, std::byte* x, std::byte* y, const Context& context) {
    std::byte* const addresses[] = {x, y};
    program.run({addresses}, context);
  }

  Subprogram subprogram(const Arguments& a, const char* name, size_t x_bytes, size_t y_bytes) {
    Subprogram result(a.program(name), {x_bytes}, {y_bytes});
    scratch_bytes = greater(scratch_bytes, result.scratch_bytes());
    shared_bytes = greater(shared_bytes, own_bytes_ + result.shared_bytes());
    return result;
  }

  const size_t time_, element_bytes_;
  const bool reverse_, flushes_;
  const int zero_;
  size_t (*read_length_)(const std::byte*, size_t row, size_t time) = nullptr;
  size_t own_bytes_ = 0, lengths_at_, from_input_at_;
  std::optional<Subprogram> input_product_;
  std::vector<std::shared_ptr<const void>> constants_;
};

}  // namespace ulna
