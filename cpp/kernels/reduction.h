// Kernels over a tensor seen as [outer, length, inner], which reduce or normalise along its middle axis.
#pragma once

#include "kernels/pooling.h"

namespace ulna {

struct Slabs {
  const void* input;
  void* output;
  size_t outer, length, inner;
};

struct Reduction {
  enum Operation { kSum, kMaximum, kMinimum };

  Operation operation;
  int32_t input_zero;
  float multiplier;
  OutputRange range;
};

// y = clamp(x * scale + shift), with a scale and shift for each of `inner` channels.
struct ChannelAffine {
  const float *scale, *shift;
  float low, high;
};

struct ReductionKernels {
  // Only the columns in `inner`, which must be all of them if there is just one.
  void (*reduce[kRealTypes])(const Reduction&, const Slabs&, Range inner);
  // Along the last axis, to int32 or int64 by `index_bytes`. Ties go to the first, and NaN wins.
  void (*arg_extreme[kRealTypes])(bool largest, size_t index_bytes, const Slabs&);
  void (*softmax)(float beta, bool logarithm, const Slabs&);
  // Along the last axis, by the formula in docs/numerics.md. `weights` has room for a row of int32 and a vector more.
  void (*integer_softmax[kStoredTypes])(const int32_t* exponentials, float multiplier, OutputRange, const Slabs&,
                                        int32_t* weights);
  // Along the last axis, which `scale` and `bias` run along too.
  void (*normalize_rows)(float epsilon, bool centre, const float* scale, const float* bias, const Slabs&);
  // For each of `inner` columns of one slab: the sum, and the sum of squared distances from that column's mean.
  void (*column_moments)(const float* input, size_t length, size_t inner, float* sums, float* squares);
  void (*channel_affine)(const ChannelAffine&, const float* input, float* output, size_t length, size_t inner);
};

}  // namespace ulna
