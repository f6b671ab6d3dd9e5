// Each file here adds its part to the module `ulna._native`.
#pragma once

#include <pybind11/pybind11.h>

#include <vector>

namespace ulna {

namespace py = pybind11;

using Binder = void (*)(py::module_&);

inline std::vector<Binder>& binders() {
  static std::vector<Binder> all;
  return all;
}

// A file ends with `const bool bound = add_binder(bind);`.
inline bool add_binder(Binder binder) {
  binders().push_back(binder);
  return true;
}

}  // namespace ulna
