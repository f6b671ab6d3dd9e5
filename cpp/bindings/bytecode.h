// What cmake/bytecode.py writes.
#pragma once

#include <string_view>

namespace ulna {

extern const std::string_view kBytecode;

}  // namespace ulna
