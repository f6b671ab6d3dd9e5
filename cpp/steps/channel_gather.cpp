// Rearranges the channels of each pixel, from any number of inputs: shuffles, splits and joins in one pass.
#include <algorithm>
#include <cstring>

#include "kernels/copy.h"
#include "steps/row_step.h"

namespace ulna {
namespace {

constexpr size_t kChunk = sizeof(ByteSelection::indices);

// Output byte i of a pixel is byte offsets[i] of the same pixel of input sources[i]. Pixels have 16 bytes or more.
class ChannelGatherStep : public RowStep {
 public:
  explicit ChannelGatherStep(const Arguments& a)
      : kernels_(kernels_for<CopyKernels>(a.isa)),
        row_pixels_(a.size("row_pixels", 1)),
        pixel_bytes_(a.sizes("pixel_bytes", Arguments::kAnyCount, kChunk)) {
    const Constant<int32_t> sources = a.array<int32_t>("sources", kChunk),
                            offsets = a.array<int32_t>("offsets", sources.count);
    width_ = sources.count;
    rows_ = a.size("rows", 1);
    for (const size_t bytes : pixel_bytes_) input_bytes.push_back(product(rows_, row_pixels_, bytes));
    output_bytes = {product(rows_, row_pixels_, width_)};
    for (size_t i = 0; i < width_; ++i) {
      require(static_cast<size_t>(sources[i]) < pixel_bytes_.size() &&
                  static_cast<size_t>(offsets[i]) < pixel_bytes_[sources[i]],
              "a byte is outside its pixel");
    }
    for (size_t start = 0; start < width_; start += kChunk)
      plan_chunk(lesser(start, width_ - kChunk), sources.data(), offsets.data());
    cycles_ = rows_ * row_pixels_ * parts_.size();
  }

  void run_rows(Operands operands, Range rows, std::byte*) const override {
    const size_t block = 1 + (8 << 10) / width_, end = rows.end * row_pixels_;
    for (size_t pixel = rows.begin * row_pixels_; pixel < end; pixel += block) {
      const auto selection = [&](const Part& part) {
        ByteSelection result{
            operands.get(part.source) + pixel * pixel_bytes_[part.source] + part.offset, pixel_bytes_[part.source], {}};
        std::memcpy(result.indices, part.indices, kChunk);
        return result;
      };
      for (size_t index = 0; index < parts_.size();) {
        const Part& part = parts_[index++];
        const bool has_partner = index < parts_.size() && !parts_[index].starts_chunk;
        kernels_.select_bytes(operands.get(pixel_bytes_.size()) + pixel * width_ + part.output, width_,
                              lesser(block, end - pixel), selection(part),
                              selection(has_partner ? parts_[index++] : part), !part.starts_chunk);
      }
    }
  }

 private:
  // The bytes of one 16-byte chunk of the output that come from one 16-byte window of an input.
  struct Part {
    size_t output, source, offset;
    bool starts_chunk;
    uint8_t indices[kChunk];
  };

  void plan_chunk(size_t start, const int32_t* sources, const int32_t* offsets) {
    std::vector<size_t> order(kChunk);
    for (size_t i = 0; i < kChunk; ++i) order[i] = start + i;
    std::sort(order.begin(), order.end(), [&](size_t i, size_t j) {
      return std::pair(sources[i], offsets[i]) < std::pair(sources[j], offsets[j]);
    });
    for (const size_t i : order) {
      const size_t source = sources[i], offset = offsets[i];
      if (i == order[0] || parts_.back().source != source || offset >= parts_.back().offset + kChunk) {
        parts_.push_back({start, source, lesser(offset, pixel_bytes_[source] - kChunk), i == order[0], {}});
        std::memset(parts_.back().indices, 0x80, kChunk);
      }
      parts_.back().indices[i - start] = offset - parts_.back().offset;
    }
  }

  const CopyKernels& kernels_;
  size_t row_pixels_, width_;
  std::vector<size_t> pixel_bytes_;
  std::vector<Part> parts_;
};

const bool registered = register_step<ChannelGatherStep>("channel_gather");

}  // namespace
}  // namespace ulna
