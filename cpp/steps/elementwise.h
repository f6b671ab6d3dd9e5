// The parameters of elementwise kernels, for their own steps and for those that they are fused into.
#pragma once

#include <optional>

#include "kernels/elementwise.h"
#include "runtime/arguments.h"
#include "runtime/sizes.h"

namespace ulna {

StoredType read_stored_type(const Arguments& a, const char* name);
inline size_t size_of(StoredType type) { return type == kInt16 ? 2 : 1; }

struct UnaryFunction {
  Unary function;
  float a, b;

  explicit UnaryFunction(const Arguments& arguments);
};

QuantizedBinary read_quantized_binary(const Arguments& a);

// Layers that a convolution applies to each block of its output while that is still in L1: a float function, or a
// byte table and then a quantised addition of the step's second input.
class Followers {
 public:
  Followers(const Arguments& a, size_t element_bytes);

  bool any() const { return function_ || table_ || addition_; }
  bool has_residual() const { return addition_.has_value(); }

  // `residual` is at the same element as `output`.
  void apply(std::byte* output, const std::byte* residual, size_t count) const;

  // On some channels of consecutive runs of `width` elements. Both addresses are those of run 0.
  void apply(std::byte* output, const std::byte* residual, Range runs, size_t width, Range channels) const;

 private:
  const ElementwiseKernels& kernels_;
  size_t element_bytes_;
  std::optional<UnaryFunction> function_;
  Constant<uint8_t> table_;
  std::optional<QuantizedBinary> addition_;
  StoredType type_ = kUint8;
};

}  // namespace ulna
