// A program that runs inside a step.
#pragma once

#include "runtime/program.h"

namespace ulna {

// Its slot table is its own arena, its inputs and its outputs.
class Subprogram {
 public:
  // Checks that the program keeps within inputs and outputs of these sizes, and writes to no input.
  Subprogram(std::shared_ptr<const Program> program, const std::vector<size_t>& input_bytes,
             const std::vector<size_t>& output_bytes);

  // `context.shared` needs `shared_bytes`, and the scratch `scratch_bytes`.
  void run(Operands operands, const Context& context) const;

  size_t scratch_bytes() const { return program_->scratch_bytes(); }
  size_t shared_bytes() const { return arena_bytes_ + program_->shared_bytes(); }
  bool needs_finite_inputs() const { return program_->needs_finite_inputs(); }

 private:
  std::shared_ptr<const Program> program_;
  size_t operands_, arena_bytes_;
};

}  // namespace ulna
