#include "steps/subprogram.h"

#include <alloca.h>

#include <algorithm>

namespace ulna {

Subprogram::Subprogram(std::shared_ptr<const Program> program, const std::vector<size_t>& input_bytes,
                       const std::vector<size_t>& output_bytes)
    : program_(std::move(program)), operands_(input_bytes.size() + output_bytes.size()) {
  std::vector<Program::SlotUse> uses = program_->slot_uses();
  require(uses.size() <= 1 + operands_ && operands_ <= Program::kMostOperands,
          "a subprogram does not fit its operands");
  uses.resize(1 + operands_);
  auto use = uses.begin();
  arena_bytes_ = round_up(use++->bytes, kCacheLine);
  for (const size_t bytes : input_bytes) {
    require(use->bytes <= bytes && !use->written, "a subprogram does not fit an input");
    ++use;
  }
  for (const size_t bytes : output_bytes) require(use++->bytes <= bytes, "a subprogram does not fit an output");
}

void Subprogram::run(Operands operands, const Context& context) const {
  auto** slots = static_cast<std::byte**>(alloca((1 + operands_) * sizeof(std::byte*)));
  slots[0] = context.shared;
  std::copy_n(operands.addresses, operands_, slots + 1);
  Context inner = context;
  inner.shared += arena_bytes_;
  program_->run(slots, inner);
}

namespace {

// A layer that is computed as several others.
class SequenceStep : public Step {
 public:
  explicit SequenceStep(const Arguments& a)
      : body_(a.program("program"), a.sizes("input_bytes"), a.sizes("output_bytes")) {
    input_bytes = a.sizes("input_bytes");
    output_bytes = a.sizes("output_bytes");
    scratch_bytes = body_.scratch_bytes();
    shared_bytes = body_.shared_bytes();
  }

  void run(Operands operands, const Context& context) const override { body_.run(operands, context); }

 private:
  Subprogram body_;
};

// A layer whose outputs are all empty.
class NothingStep : public Step {
 public:
  explicit NothingStep(const Arguments& a) { output_bytes.resize(a.size("outputs", 0, Program::kMostOperands)); }
  void run(Operands, const Context&) const override {}
};

const bool registered = register_step<SequenceStep>("sequence") && register_step<NothingStep>("nothing");

}  // namespace
}  // namespace ulna
