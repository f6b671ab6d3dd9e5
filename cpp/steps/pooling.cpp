// Pooling and linear resizing.
#include <algorithm>

#include "steps/real_type.h"
#include "steps/window_step.h"

namespace ulna {
namespace {

class PoolingStep : public WindowStep {
 public:
  explicit PoolingStep(const Arguments& a) : WindowStep(a, RealType(a).bytes), type_(a) {
    const PoolingKernels& kernels = kernels_for<PoolingKernels>(a.isa);
    if (a.has("multipliers")) multipliers_ = a.array<float>("multipliers", window_.y.output * window_.x.output);
    pool_ = multipliers_ ? kernels.average[type_.index] : kernels.maximum[type_.index];
    output_bytes = {output_pixels() * pixel_bytes_};
    cycles_ = product(output_pixels(), 4 + product(window_.y.kernel, window_.x.kernel, divide_up(pixel_bytes_, 32)));
  }

  void run_rows(Operands operands, Range rows, std::byte*) const override {
    const size_t width = window_.x.output;
    for_each_image(rows, [&](size_t image, Range own) {
      for (size_t row = own.begin; row < own.end; ++row) {
        pool_({&window_, operands.get(0) + image * image_bytes(),
               operands.get(1) + (image * window_.y.output + row) * width * pixel_bytes_, row,
               multipliers_ ? multipliers_.data() + row * width : nullptr, type_.input_zero, type_.range});
      }
    });
  }

 private:
  RealType type_;
  Constant<float> multipliers_;  // for each output pixel of an average
  void (*pool_)(const PoolingRow&);
};

struct AxisSamples {
  Constant<int32_t> first, second;
  Constant<float> weight;
  size_t input, output;

  explicit AxisSamples(const Arguments& a)
      : first(a.array<int32_t>("first", 1)),
        second(a.array<int32_t>("second", first.count)),
        weight(a.array<float>("weight", first.count)),
        input(a.size("input", 1, INT32_MAX)),
        output(first.count) {
    for (size_t i = 0; i < output; ++i) {
      require(0 <= first[i] && first[i] <= second[i] && static_cast<size_t>(second[i]) < input,
              "a sample is outside the input");
    }
    require(std::is_sorted(first.begin(), first.end()) && std::is_sorted(second.begin(), second.end()),
            "the samples are out of order");
  }
};

// Each input row is interpolated across once, and kept for as long as output rows blend it.
class ResizeStep : public RowStep {
 public:
  explicit ResizeStep(const Arguments& a)
      : kernels_(kernels_for<PoolingKernels>(a.isa)),
        type_(a),
        y_(a.group("y")),
        x_(a.group("x")),
        channels_(a.size("channels", 1)),
        multiplier_(a.real("multiplier")),
        input_row_bytes_(product(x_.input, channels_, type_.bytes)),
        row_elements_(product(x_.output, channels_)) {
    rows_ = product(a.size("batch", 1), y_.output);
    input_bytes = {product(a.size("batch"), y_.input, input_row_bytes_)};
    output_bytes = {product(rows_, row_elements_, type_.bytes)};
    scratch_bytes = 2 * round_up(row_elements_ * sizeof(float) + kCacheLine, kCacheLine);
    cycles_ = rows_ * row_elements_ / 4;
  }

  Range bytes_read(size_t, Range rows) const override {
    return {source(rows.begin, y_.first) * input_row_bytes_, (source(rows.end - 1, y_.second) + 1) * input_row_bytes_};
  }

  void run_rows(Operands operands, Range rows, std::byte* scratch) const override {
    size_t held[2] = {kMaxSize, kMaxSize};
    const auto widened = [&](size_t input_row) {
      float* buffer = reinterpret_cast<float*>(scratch + input_row % 2 * scratch_bytes / 2);
      if (held[input_row % 2] != input_row) {
        kernels_.resize_across[type_.index](operands.get(0) + input_row * input_row_bytes_, type_.input_zero,
                                            {x_.first.data(), x_.second.data(), x_.weight.data()}, x_.output, channels_,
                                            buffer);
        held[input_row % 2] = input_row;
      }
      return buffer;
    };
    for (size_t row = rows.begin; row < rows.end; ++row) {
      const float *upper = widened(source(row, y_.first)), *lower = widened(source(row, y_.second));
      kernels_.resize_down[type_.index](upper, lower, y_.weight[row % y_.output], multiplier_, type_.range,
                                        operands.get(1) + row * row_elements_ * type_.bytes, row_elements_);
    }
  }

 private:
  size_t source(size_t row, const Constant<int32_t>& indices) const {
    return row / y_.output * y_.input + indices[row % y_.output];
  }

  const PoolingKernels& kernels_;
  RealType type_;
  AxisSamples y_, x_;
  size_t channels_;
  float multiplier_;
  size_t input_row_bytes_, row_elements_;
};

const bool registered = register_step<PoolingStep>("pooling") && register_step<ResizeStep>("resize");

}  // namespace
}  // namespace ulna
