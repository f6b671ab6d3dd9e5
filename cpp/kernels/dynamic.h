// Dynamic quantisation: inputs whose scale and zero point are known only at run time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ulna {

// output = float(sums - zero_point * column_sums) * scales + bias, each row alike
struct Rescale {
  const int32_t *sums, *column_sums;
  int32_t zero_point;
  const float *scales, *bias;
  float* output;
  size_t rows, columns;
};

struct DynamicKernels {
  // Widens [low, high] to hold every element. NaN is ignored.
  void (*extend_range)(const float* x, size_t count, float& low, float& high);
  void (*rescale)(const Rescale&);
};

}  // namespace ulna
