// L2 normalisation, usually of one embedding. In double precision a quantised sum is exact and every later operation
// is correctly rounded, so the bits are the same everywhere.
#include <algorithm>
#include <cmath>

#include "runtime/step.h"
#include "steps/real_type.h"

namespace ulna {
namespace {

class L2NormalizationStep : public Step {
 public:
  explicit L2NormalizationStep(const Arguments& a)
      : type_(a),
        outer_(a.size("outer")),
        length_(a.size("length")),
        inner_(a.size("inner")),
        epsilon_(a.real("epsilon")),
        scale_(a.real("scale")) {
    input_bytes = output_bytes = {product(outer_, length_, inner_, type_.bytes)};
  }

  void run(Operands operands, const Context&) const override {
    if (type_.index == kUint8) return normalize<uint8_t>(operands);
    if (type_.index == kInt8) return normalize<int8_t>(operands);
    type_.index == kInt16 ? normalize<int16_t>(operands) : normalize<float>(operands);
  }

 private:
  template <class T>
  void normalize(Operands operands) const {
    for (size_t line = 0; line < outer_ * inner_; ++line) {
      const size_t first = line / inner_ * length_ * inner_ + line % inner_;
      const auto value = [&](size_t i) -> double { return operands.get<T>(0)[first + i * inner_] - type_.input_zero; };
      double squares = 0;
      for (size_t i = 0; i < length_; ++i) squares += value(i) * value(i);
      const double norm = greater(std::sqrt(squares), epsilon_);
      for (size_t i = 0; i < length_; ++i) {
        double y = norm == 0 ? 0 : value(i) / norm;
        if constexpr (std::is_integral_v<T>)
          y = std::clamp<double>(std::round(y / scale_) + type_.range.zero_point, type_.range.low, type_.range.high);
        operands.get<T>(1)[first + i * inner_] = static_cast<T>(y);
      }
    }
  }

  RealType type_;
  size_t outer_, length_, inner_;
  double epsilon_, scale_;
};

const bool registered = register_step<L2NormalizationStep>("l2_normalization");

}  // namespace
}  // namespace ulna
