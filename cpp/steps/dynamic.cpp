// The steps around a dynamically quantised matrix product.
#include "kernels/dynamic.h"

#include <cmath>

#include "steps/elementwise.h"
#include "steps/row_step.h"

namespace ulna {
namespace {

// Outputs: the uint8 values, their scale and their zero point.
class DynamicQuantizeStep : public Step {
 public:
  explicit DynamicQuantizeStep(const Arguments& a)
      : kernels_(kernels_for<DynamicKernels>(a.isa)),
        elementwise_(kernels_for<ElementwiseKernels>(a.isa)),
        count_(a.size("count")) {
    input_bytes = {product(count_, sizeof(float))};
    output_bytes = {count_, sizeof(float), 1};
  }

  void run(Operands operands, const Context& context) const override {
    const float* x = operands.get<float>(0);
    const size_t tasks = tasks_for(count_ / 4, context.crew.threads());
    float lows[kMaxThreads], highs[kMaxThreads];
    context.parallel(tasks, [&](size_t task, std::byte*) {
      const Range own = share(count_, tasks, task, kCacheLine);
      kernels_.extend_range(x + own.begin, own.size(), lows[task] = 0, highs[task] = 0);
    });
    float low = 0, high = 0;
    for (size_t task = 0; task < tasks; ++task) low = lesser(low, lows[task]), high = greater(high, highs[task]);

    const float scale = high == low ? 1 : (high - low) / 255, zero = std::nearbyint(-low / scale);
    const int32_t zero_point = zero > 0 ? static_cast<int32_t>(lesser(zero, 255.f)) : 0;
    *operands.get<float>(2) = scale;
    *operands.get<uint8_t>(3) = zero_point;
    context.parallel(tasks, [&](size_t task, std::byte*) {
      const Range own = share(count_, tasks, task, kCacheLine);
      elementwise_.quantize[kUint8]({&scale, &zero_point, false}, true, x + own.begin, operands.get(1) + own.begin,
                                    own.size());
    });
  }

 private:
  const DynamicKernels& kernels_;
  const ElementwiseKernels& elementwise_;
  size_t count_;
};

// Inputs: the int32 sums, the uint8 zero point that they ignored, and a scale and a bias for each column.
class RescaleStep : public RowStep {
 public:
  explicit RescaleStep(const Arguments& a)
      : kernels_(kernels_for<DynamicKernels>(a.isa)),
        columns_(a.size("columns", 1)),
        column_sums_(a.array<int32_t>("column_sums", columns_)) {
    rows_ = a.size("rows", 1);
    output_bytes = {product(rows_, columns_, 4)};
    input_bytes = {output_bytes[0], 1, 4 * columns_, 4 * columns_};
    cycles_ = rows_ * columns_ / 4;
  }

  Range bytes_read(size_t input, Range rows) const override {
    return input ? Range{0, input_bytes[input]} : RowStep::bytes_read(0, rows);
  }

  void run_rows(Operands operands, Range rows, std::byte*) const override {
    const size_t first = rows.begin * columns_;
    kernels_.rescale({operands.get<int32_t>(0) + first, column_sums_.data(), *operands.get<uint8_t>(1),
                      operands.get<float>(2), operands.get<float>(3), operands.get<float>(4) + first, rows.size(),
                      columns_});
  }

 private:
  const DynamicKernels& kernels_;
  size_t columns_;
  Constant<int32_t> column_sums_;
};

const bool registered = register_step<DynamicQuantizeStep>("dynamic_quantize") && register_step<RescaleStep>("rescale");

}  // namespace
}  // namespace ulna
