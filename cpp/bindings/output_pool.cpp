#include "bindings/output_pool.h"

#include <cstring>
#include <map>
#include <unordered_map>
#include <utility>

#include "bindings/arrays.h"
#include "bindings/conversions.h"
#include "bindings/slabs.h"
#include "runtime/sizes.h"

namespace ulna {

// Version 1 of NumPy's PyDataMem_Handler.
struct NumPyAllocator {
  char name[127];
  uint8_t version;
  void* context;
  void* (*allocate)(void* context, size_t bytes);
  void* (*allocate_zeros)(void* context, size_t count, size_t element_bytes);
  void* (*reallocate)(void* context, void* block, size_t bytes);
  void (*release)(void* context, void* block, size_t bytes);
};

namespace {

constexpr char kCapsuleName[] = "mem_handler";

const NumPyAllocator* plain;

}  // namespace

struct OutputPool::State : NumPyAllocator {
  struct Block {
    std::shared_ptr<void> memory;
    size_t capacity;
  };

  // Those in use by their addresses, and idle ones by capacity.
  std::unordered_map<void*, Block> lent;
  std::multimap<size_t, Block> idle;
  Slabs slabs;
  // How many more bytes may become idle, and how many the current run has asked for.
  size_t room = 0, taken = 0;

  State()
      : NumPyAllocator{
            "ulna_outputs",
            1,
            this,
            [](void* self, size_t bytes) { return static_cast<State*>(self)->lend(bytes); },
            [](void*, size_t count, size_t bytes) { return plain->allocate_zeros(plain->context, count, bytes); },
            [](void* self, void* block, size_t bytes) { return static_cast<State*>(self)->resize(block, bytes); },
            [](void* self, void* block, size_t bytes) { static_cast<State*>(self)->take_back(block, bytes); }} {}

  // With room to grow. That of a small block costs nothing until it is touched.
  Block make(size_t bytes) {
    if (bytes >= Slabs::kLeastBytes) return {slabs.carve(bytes + bytes / 16), bytes + bytes / 16};
    const size_t capacity = bytes + bytes / 4;
    constexpr std::align_val_t kAligned{kCacheLine};
    return {{operator new(capacity, kAligned), [](void* start) { operator delete(start, kAligned); }}, capacity};
  }

  void* lend(size_t bytes) noexcept try {
    const auto found = idle.lower_bound(bytes);
    Block block =
        found != idle.end() && found->first / 2 <= bytes ? std::move(idle.extract(found).mapped()) : make(bytes);
    void* const start = block.memory.get();
    lent.emplace(start, std::move(block));
    taken += bytes;
    return start;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }

  void* resize(void* start, size_t bytes) noexcept {
    const auto loan = lent.find(start);
    if (loan == lent.end()) return plain->reallocate(plain->context, start, bytes);
    void* const moved = plain->allocate(plain->context, bytes);
    if (moved) std::memcpy(moved, start, lesser(bytes, loan->second.capacity)), lent.erase(loan);
    return moved;
  }

  void take_back(void* start, size_t bytes) noexcept try {
    const auto loan = lent.extract(start);
    if (!loan) return plain->release(plain->context, start, bytes);
    if (const size_t capacity = loan.mapped().capacity; capacity <= room) {
      idle.emplace(capacity, std::move(loan.mapped()));
      room -= capacity;
    }
  } catch (const std::bad_alloc&) {
    // It is freed instead.
  }

  void keep_at_most(size_t bytes) {
    idle.clear();
    room = bytes;
  }
};

OutputPool::OutputPool()
    : state_(new State), handler_(static_cast<NumPyAllocator*>(state_), kCapsuleName, [](PyObject* capsule) {
        delete static_cast<State*>(static_cast<NumPyAllocator*>(PyCapsule_GetPointer(capsule, kCapsuleName)));
      }) {
  plain = static_cast<NumPyAllocator*>(PyCapsule_GetPointer(numpy.default_handler, kCapsuleName));
}

OutputPool::~OutputPool() { state_->keep_at_most(0); }

void OutputPool::end_run() { state_->keep_at_most(2 * std::exchange(state_->taken, 0)); }

OutputPool::Scope::Scope(const OutputPool& pool) : previous_(owned(numpy.set_handler(pool.handler_.ptr()))) {}

OutputPool::Scope::~Scope() {
  const py::error_scope pending;
  Py_XDECREF(numpy.set_handler(previous_.ptr()));
}

}  // namespace ulna
