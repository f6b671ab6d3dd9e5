// The first step of a program that needs finite inputs.
#include "kernels/finite.h"

#include <atomic>

#include "runtime/step.h"

namespace ulna {
namespace {

class RequireFiniteStep : public Step {
 public:
  explicit RequireFiniteStep(const Arguments& a)
      : elements_(a.size("elements")),
        element_bytes_(a.size("element_size", 2, 8)),
        all_finite_(kernels_for<FiniteKernels>(a.isa).all_finite[element_bytes_ / 4]) {
    input_bytes = {product(elements_, element_bytes_)};
  }

  void run(Operands operands, const Context& context) const override {
    const size_t tasks = tasks_for(input_bytes[0] / 32, context.crew.threads());
    std::atomic_flag found;
    context.parallel(tasks, [&](size_t task, std::byte*) {
      const Range own = share(elements_, tasks, task);
      if (!all_finite_(operands.get(0) + own.begin * element_bytes_, own.size() * element_bytes_)) found.test_and_set();
    });
    if (found.test()) throw NotFinite{};
  }

 private:
  size_t elements_, element_bytes_;
  bool (*all_finite_)(const std::byte*, size_t);
};

const bool registered = register_step<RequireFiniteStep>("require_finite");

}  // namespace
}  // namespace ulna
