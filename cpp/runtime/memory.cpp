#include "runtime/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <new>

#include "runtime/sizes.h"

namespace ulna {

void FreeMemory::operator()(std::byte* memory) const { std::free(memory); }

// Huge pages spare the TLB, and spread a buffer evenly over the L2 cache, which is indexed by physical address.
Memory allocate(size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  const size_t alignment = bytes >= kHugePage / 8 ? kHugePage : kCacheLine;
  bytes = round_up(greater<size_t>(bytes, 1), alignment);
  void* memory = std::aligned_alloc(alignment, bytes);
  if (!memory) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (alignment == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return Memory(static_cast<std::byte*>(memory));
}

}  // namespace ulna
