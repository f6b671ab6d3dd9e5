#include "steps/general/mapping.h"

#include <cstring>

namespace ulna {
namespace {

// Long enough to hide the call, and short enough that filling a buffer for each row costs little.
constexpr size_t kChunk = 128, kLargestElement = 8;

Rows rows_of(const Arguments& arguments, std::initializer_list<const char*> input_names) {
  std::vector<std::vector<size_t>> shapes;
  for (const char* name : input_names) shapes.push_back(arguments.sizes(name));
  return {arguments.sizes("shape"), shapes};
}

void repeat(const std::byte* element, size_t size, size_t count, std::byte* buffer) {
  std::byte word[kLargestElement];
  for (size_t i = 0; i < sizeof word; ++i) word[i] = element[i & (size - 1)];
  for (size_t done = 0; done < count * size; done += sizeof word) std::memcpy(buffer + done, word, sizeof word);
}

}  // namespace

MappingStep::MappingStep(const Arguments& arguments, std::initializer_list<const char*> input_names, Loop loop)
    : rows_(rows_of(arguments, input_names)), loop_(loop) {
  for (size_t i = 0; i < input_names.size(); ++i) {
    input_bytes.push_back(product(rows_.operand_size(i), loop.input_sizes[i]));
  }
  output_bytes = {product(rows_.size(), loop.output_size)};
}

void MappingStep::run(Operands operands, const Context&) const {
  const size_t count = input_bytes.size(), length = rows_.length();
  alignas(kCacheLine) std::byte buffers[Rows::kMostOperands][kChunk * kLargestElement];
  rows_.for_each([&](size_t start, const Rows::Offsets& offsets) {
    const std::byte* inputs[Rows::kMostOperands];
    size_t chunk = length;
    for (size_t i = 0; i < count; ++i) {
      inputs[i] = operands.get(i) + offsets[i] * loop_.input_sizes[i];
      if (!rows_.repeats(i)) continue;
      chunk = lesser(length, kChunk);
      repeat(inputs[i], loop_.input_sizes[i], chunk, buffers[i]);
      inputs[i] = buffers[i];
    }
    for (size_t done = 0; done < length; done += chunk) {
      chunk = lesser(chunk, length - done);
      loop_.run(inputs, operands.get(count) + (start + done) * loop_.output_size, chunk);
      for (size_t i = 0; i < count; ++i) inputs[i] += rows_.repeats(i) ? 0 : chunk * loop_.input_sizes[i];
    }
  });
}

}  // namespace ulna
