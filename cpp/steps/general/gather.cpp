// Copies the blocks that indices name. Gather and GatherNd are both cases of this.
#include <cstring>
#include <utility>

#include "runtime/step.h"
#include "steps/general/types.h"

namespace ulna {
namespace {

// x is [batches, outer, *sizes, block], the indices are [batches, count, len(sizes)], and the output is
// [batches, outer, count, block].
class GatherStep : public Step {
 public:
  explicit GatherStep(const Arguments& a)
      : batches_(a.size("batches")),
        outer_(a.size("outer")),
        count_(a.size("count")),
        block_bytes_(a.size("block_bytes")),
        sizes_(a.sizes("sizes")),
        locate_(Integers::visit(a.type("index_type"), []<class T>(T) { return &GatherStep::locate<T>; })) {
    table_bytes_ = block_bytes_;
    for (const size_t size : sizes_) table_bytes_ = product(table_bytes_, size);
    input_bytes = {product(batches_, outer_, table_bytes_),
                   product(batches_, count_, sizes_.size(), a.type("index_type").size)};
    output_bytes = {product(batches_, outer_, count_, block_bytes_)};
    shared_bytes = product(batches_, count_, sizeof(size_t));
  }

  void run(Operands operands, const Context& context) const override {
    auto* offsets = reinterpret_cast<size_t*>(context.shared);
    (this->*locate_)(operands.get(1), offsets);
    switch (block_bytes_) {
      case 0:
        return;
      case 1:
        return copy(operands, offsets, std::integral_constant<size_t, 1>{});
      case 2:
        return copy(operands, offsets, std::integral_constant<size_t, 2>{});
      case 4:
        return copy(operands, offsets, std::integral_constant<size_t, 4>{});
      case 8:
        return copy(operands, offsets, std::integral_constant<size_t, 8>{});
      default:
        return copy(operands, offsets, block_bytes_);
    }
  }

 private:
  // Checks every index, and gives each block's offset in its table.
  template <class Index>
  void locate(const std::byte* indices, size_t* offsets) const {
    const auto* index = reinterpret_cast<const Index*>(indices);
    for (size_t block = 0; block < batches_ * count_; ++block) {
      size_t row = 0;
      for (const size_t size : sizes_) {
        const Index value = *index++;
        const size_t position = static_cast<size_t>(value) + (std::cmp_less(value, 0) ? size : 0);
        if (position >= size) {
          throw InvalidArgumentError("index " + std::to_string(value) + " is outside an axis of length " +
                                     std::to_string(size));
        }
        row = row * size + position;
      }
      offsets[block] = row * block_bytes_;
    }
  }

  template <class Size>
  void copy(Operands operands, const size_t* offsets, Size bytes) const {
    const std::byte* table = operands.get(0);
    std::byte* output = operands.get(2);
    const size_t count = count_;
    for (size_t batch = 0; batch < batches_; ++batch, offsets += count) {
      for (size_t outer = 0; outer < outer_; ++outer, table += table_bytes_) {
        for (size_t i = 0; i < count; ++i, output += bytes) std::memcpy(output, table + offsets[i], bytes);
      }
    }
  }

  size_t batches_, outer_, count_, block_bytes_, table_bytes_;
  std::vector<size_t> sizes_;
  void (GatherStep::*locate_)(const std::byte*, size_t*) const;
};

const bool registered = register_step<GatherStep>("gather");

}  // namespace
}  // namespace ulna
