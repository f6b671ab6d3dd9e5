// The named values that Python makes a step from. Each accessor checks what it returns, so that no mistake on the
// Python side can make a kernel leave its buffers.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "runtime/error.h"
#include "runtime/isa.h"

namespace ulna {

class Program;
class Step;

struct ElementType {
  char kind;  // NumPy's: b, i, u, f or c
  size_t size;

  template <class T>
  static constexpr ElementType of() {
    return {std::is_same_v<T, bool>       ? 'b'
            : std::is_floating_point_v<T> ? 'f'
            : std::is_signed_v<T>         ? 'i'
                                          : 'u',
            sizeof(T)};
  }
  bool operator==(const ElementType&) const = default;
};

// The elements of a contiguous array, which is kept alive and never copied.
template <class T>
struct Constant {
  std::shared_ptr<const void> owner;
  size_t count = 0;

  const T* data() const { return static_cast<const T*>(owner.get()); }
  const T& operator[](size_t index) const { return data()[index]; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + count; }
  explicit operator bool() const { return owner != nullptr; }
};

class Arguments {
 public:
  struct Array {
    Constant<std::byte> bytes;
    ElementType type;
  };
  // From Python: an int or bool, a float, a str, a dtype, a list of ints, an ndarray, a dict, a list of Steps or a
  // Program.
  using Value = std::variant<int64_t, double, std::string, ElementType, std::vector<int64_t>, Array,
                             std::shared_ptr<Arguments>, std::vector<std::shared_ptr<Step>>, std::shared_ptr<Program>>;

  static constexpr size_t kAnyCount = ~size_t{0};

  Arguments(Isa isa, size_t threads) : isa(isa), threads(threads) {}
  Arguments& set(std::string name, Value value);

  // None in Python leaves a name out.
  bool has(std::string_view name) const { return values_.contains(name); }

  int64_t integer(std::string_view name, int64_t least = INT64_MIN, int64_t most = INT64_MAX) const;
  size_t size(std::string_view name, size_t least = 0, size_t most = kMaxSize) const;
  bool flag(std::string_view name) const { return integer(name, 0, 1); }
  float real(std::string_view name) const;
  ElementType type(std::string_view name) const;
  const std::vector<int64_t>& integers(std::string_view name, size_t count = kAnyCount) const;
  std::vector<size_t> sizes(std::string_view name, size_t count = kAnyCount, size_t least = 0,
                            size_t most = kMaxSize) const;
  // The position of a string among `choices`.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  const Arguments& group(std::string_view name) const;
  const std::vector<std::shared_ptr<Step>>& steps(std::string_view name) const;
  std::shared_ptr<Program> program(std::string_view name) const;

  // An array of any type, with at least `least` bytes.
  Constant<std::byte> bytes(std::string_view name, size_t least) const;

  // An array of T with at least `least` elements.
  template <class T>
  Constant<T> array(std::string_view name, size_t least) const {
    const Constant<std::byte> found = typed_bytes(name, product(least, sizeof(T)), ElementType::of<T>());
    return {found.owner, found.count / sizeof(T)};
  }

  const Isa isa;
  const size_t threads;

 private:
  template <class T>
  const T& get(std::string_view name) const;
  Constant<std::byte> typed_bytes(std::string_view name, size_t least, ElementType type) const;

  std::map<std::string, Value, std::less<>> values_;
};

}  // namespace ulna
