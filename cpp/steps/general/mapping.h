// The base of the steps that compute each output element from one element of each input, with broadcasting.
#pragma once

#include <initializer_list>
#include <utility>

#include "runtime/step.h"
#include "steps/general/rows.h"

namespace ulna {

// Arguments: "shape", and the inputs' shapes under the names that the subclass gives.
class MappingStep : public Step {
 public:
  void run(Operands operands, const Context& context) const override;

 protected:
  // Broadcast elements are repeated into a buffer first, so that one loop for each function and type is enough.
  struct Loop {
    void (*run)(const std::byte* const* inputs, std::byte* output, size_t count);
    size_t output_size, input_sizes[Rows::kMostOperands];
  };

  MappingStep(const Arguments& arguments, std::initializer_list<const char*> input_names, Loop loop);

  // The loop of a function without captures.
  template <class... Inputs, class Function>
  static Loop loop_of(Function) {
    using Output = decltype(Function{}(Inputs{}...));
    return {[](const std::byte* const* inputs, std::byte* output, size_t count) {
              [&]<size_t... i>(std::index_sequence<i...>) {
                apply<Function>(count, reinterpret_cast<Output*>(output),
                                reinterpret_cast<const Inputs*>(inputs[i])...);
              }(std::index_sequence_for<Inputs...>{});
            },
            sizeof(Output),
            {sizeof(Inputs)...}};
  }

 private:
  template <class Function, class Output, class... Inputs>
  static void apply(size_t count, Output* __restrict output, const Inputs* __restrict... inputs) {
    constexpr size_t kBlock = 16;  // -O2 vectorises only loops of a known length
    size_t done = 0;
    for (; done + kBlock <= count; done += kBlock) {
      for (size_t i = 0; i < kBlock; ++i) output[done + i] = Function{}(inputs[done + i]...);
    }
    for (; done < count; ++done) output[done] = Function{}(inputs[done]...);
  }

  Rows rows_;
  Loop loop_;
};

}  // namespace ulna
