// Comparisons, and the choice between two tensors.
#include "steps/general/mapping.h"
#include "steps/general/types.h"

namespace ulna {
namespace {

class ComparisonStep : public MappingStep {
 public:
  explicit ComparisonStep(const Arguments& a) : MappingStep(a, {"a", "b"}, loop(a)) {}

 private:
  static Loop loop(const Arguments& arguments) {
    const size_t operation =
        arguments.choice("operation", {"EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"});
    return Numbers::visit(stored_type(arguments.type("type")), [&]<class T>(T) {
      const Loop loops[] = {
          loop_of<T, T>([](T a, T b) { return a == b; }), loop_of<T, T>([](T a, T b) { return a != b; }),
          loop_of<T, T>([](T a, T b) { return a < b; }),  loop_of<T, T>([](T a, T b) { return a <= b; }),
          loop_of<T, T>([](T a, T b) { return a > b; }),  loop_of<T, T>([](T a, T b) { return a >= b; })};
      return loops[operation];
    });
  }
};

class SelectStep : public MappingStep {
 public:
  explicit SelectStep(const Arguments& a) : MappingStep(a, {"condition", "a", "b"}, loop(a.size("element_bytes"))) {}

 private:
  static Loop loop(size_t element_bytes) {
    return TypeList<uint8_t, uint16_t, uint32_t, uint64_t>::visit({'u', element_bytes}, []<class T>(T) {
      return loop_of<uint8_t, T, T>([](uint8_t condition, T a, T b) { return condition ? a : b; });
    });
  }
};

const bool registered = register_step<ComparisonStep>("comparison") && register_step<SelectStep>("select");

}  // namespace
}  // namespace ulna
