#include "runtime/arguments.h"

#include <algorithm>

namespace ulna {

static void check(bool condition, std::string_view name, const char* problem) {
  if (!condition) throw InvalidArgumentError("argument " + std::string(name) + " " + problem);
}

Arguments& Arguments::set(std::string name, Value value) {
  values_.insert_or_assign(std::move(name), std::move(value));
  return *this;
}

template <class T>
const T& Arguments::get(std::string_view name) const {
  const auto found = values_.find(name);
  check(found != values_.end(), name, "is missing");
  check(std::holds_alternative<T>(found->second), name, "has the wrong type");
  return std::get<T>(found->second);
}

int64_t Arguments::integer(std::string_view name, int64_t least, int64_t most) const {
  const int64_t value = get<int64_t>(name);
  check(least <= value && value <= most, name, "is out of range");
  return value;
}

size_t Arguments::size(std::string_view name, size_t least, size_t most) const { return integer(name, least, most); }

float Arguments::real(std::string_view name) const {
  const auto found = values_.find(name);
  const bool whole = found != values_.end() && std::holds_alternative<int64_t>(found->second);
  return whole ? static_cast<float>(get<int64_t>(name)) : static_cast<float>(get<double>(name));
}

ElementType Arguments::type(std::string_view name) const { return get<ElementType>(name); }

const std::vector<int64_t>& Arguments::integers(std::string_view name, size_t count) const {
  const auto& values = get<std::vector<int64_t>>(name);
  check(count == kAnyCount || values.size() == count, name, "has the wrong length");
  return values;
}

std::vector<size_t> Arguments::sizes(std::string_view name, size_t count, size_t least, size_t most) const {
  const auto& values = integers(name, count);
  for (const size_t value : values) check(least <= value && value <= most, name, "is out of range");
  return {values.begin(), values.end()};
}

size_t Arguments::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const auto found = std::find(choices.begin(), choices.end(), get<std::string>(name));
  check(found != choices.end(), name, "is not among the choices");
  return found - choices.begin();
}

const Arguments& Arguments::group(std::string_view name) const { return *get<std::shared_ptr<Arguments>>(name); }

const std::vector<std::shared_ptr<Step>>& Arguments::steps(std::string_view name) const {
  return get<std::vector<std::shared_ptr<Step>>>(name);
}

std::shared_ptr<Program> Arguments::program(std::string_view name) const { return get<std::shared_ptr<Program>>(name); }

Constant<std::byte> Arguments::bytes(std::string_view name, size_t least) const {
  const Constant<std::byte>& found = get<Array>(name).bytes;
  check(found.count >= least, name, "is too short");
  return found;
}

Constant<std::byte> Arguments::typed_bytes(std::string_view name, size_t least, ElementType type) const {
  check(get<Array>(name).type == type, name, "has the wrong element type");
  return bytes(name, least);
}

}  // namespace ulna
