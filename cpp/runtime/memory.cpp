#include "runtime/memory.h"

#include <atomic>
#include <cstdint>
#include <new>

#include "runtime/sizes.h"
#include "runtime/system.h"

namespace ulna {

// Huge pages spare the TLB, and spread a buffer evenly over the L2 cache, which is indexed by physical address.
constexpr size_t kHugePage = 2 << 20;
// Touching new pages takes longer than many a run, so a mapping has room to grow in place where that costs nothing.
constexpr size_t kRoom = os::kUntouchedPagesAreFree ? 256 << 20 : 0;
constexpr std::align_val_t kAligned{kCacheLine};

// One released mapping is kept if little of it was touched, since a program that drops a model often loads another.
// In a virtual machine, the first touch of a huge page can take milliseconds.
constexpr size_t kMostSpareBytes = 8 << 20;

namespace {

// It lies at the start of what it describes.
struct Spare {
  std::byte* mapping;
  size_t capacity;
};

std::atomic<Spare*> spare{nullptr};

void unmap(const Spare* unwanted) {
  if (unwanted) os::unmap_pages(unwanted->mapping, unwanted->capacity + kHugePage);
}

}  // namespace

// Large stretches are mapped, since an allocator would hold on to each one that is outgrown.
void Memory::grow(size_t bytes) {
  bytes = greater(bytes, capacity_ + capacity_ / 2);
  release();
  if (bytes < kHugePage / 8) {
    bytes = round_up(bytes + 1, kCacheLine);
    start_ = static_cast<std::byte*>(operator new(bytes, kAligned));
  } else if (Spare* const kept = spare.exchange(nullptr); kept && kept->capacity >= bytes) {
    mapping_ = kept->mapping, bytes = kept->capacity;
    start_ = reinterpret_cast<std::byte*>(kept);
  } else {
    unmap(kept);
    bytes = round_up(greater(bytes, lesser(16 * bytes, kRoom)), kHugePage);
    mapping_ = os::map_pages(bytes + kHugePage);
    start_ = reinterpret_cast<std::byte*>(round_up(reinterpret_cast<uintptr_t>(mapping_), kHugePage));
    os::prefer_huge_pages(start_, bytes);
  }
  capacity_ = bytes;
}

void Memory::release() {
  if (mapping_ && most_used_ <= kMostSpareBytes) {
    unmap(spare.exchange(new (start_) Spare{mapping_, capacity_}));
  } else if (mapping_) {
    os::unmap_pages(mapping_, capacity_ + kHugePage);
  } else {
    operator delete(start_, kAligned);
  }
  start_ = nullptr, mapping_ = nullptr;
  capacity_ = most_used_ = small_runs_ = 0;
}

}  // namespace ulna
