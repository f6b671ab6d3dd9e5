// The arguments of steps that take floats and quantised values alike.
#pragma once

#include "kernels/pooling.h"
#include "steps/elementwise.h"

namespace ulna {

struct RealType {
  size_t index, bytes;
  int32_t input_zero;
  OutputRange range;

  explicit RealType(const Arguments& a)
      : index(a.type("type") == ElementType::of<float>() ? kFloatType : size_t{read_stored_type(a, "type")}),
        bytes(a.type("type").size),
        input_zero(a.integer("input_zero", INT16_MIN, INT16_MAX)),
        range{a.real("low"), a.real("high"), static_cast<int32_t>(a.integer("zero_point", INT16_MIN, INT16_MAX))} {}
};

}  // namespace ulna
