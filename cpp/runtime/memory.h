// Uninitialised working memory.
#pragma once

#include <cstddef>
#include <memory>

namespace ulna {

struct FreeMemory {
  void operator()(std::byte* memory) const;
};

using Memory = std::unique_ptr<std::byte, FreeMemory>;

// Starts on a cache line. Throws std::bad_alloc.
Memory allocate(size_t bytes);

}  // namespace ulna
