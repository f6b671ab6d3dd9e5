// Runs a program on NumPy arrays.
#pragma once

#include <pybind11/numpy.h>

#include "bindings/bindings.h"
#include "runtime/memory.h"
#include "runtime/program.h"

namespace ulna {

using NumPy = py::detail::npy_api;

inline constexpr int kPlainLayout = NumPy::NPY_ARRAY_C_CONTIGUOUS_ | NumPy::NPY_ARRAY_ALIGNED_;

// Holds the working memory of finished runs for later ones. The GIL guards that list.
class Runner {
 public:
  Runner(std::shared_ptr<const Program> program, size_t threads);

  // Checks the slots and runs. If `seconds` is given, it receives each step's duration. Returns false, having
  // written nothing, if the program needs finite inputs and these are not.
  bool run(const py::list& slots, double* seconds);

  // With `arena_bytes`, which must be the same in every call, slot 0 is taken from the working memory.
  bool run_unchecked(std::byte** slots, size_t arena_bytes, bool release_gil, double* seconds);

  const Program& program() const { return *program_; }

 private:
  std::shared_ptr<const Program> program_;
  size_t threads_;
  std::vector<Memory> idle_;
};

// A whole inference, from the caller's arguments to the dict of outputs, with no Python in between.
// The slot table is the arena, the inputs, the variables, the outputs, and the variables' next values.
class Call {
 public:
  // Inputs and outputs are (name, dtype, shape). Each of `commits` is a variable's (next, current) arrays.
  Call(std::shared_ptr<const Program> program, size_t threads, const py::list& inputs, const py::list& variables,
       const py::list& outputs, const py::list& commits);

  // Returns None, having done nothing, unless `inputs` are plain arrays of exactly the right types and shapes,
  // and finite if the program needs that.
  py::object run(py::handle inputs);

 private:
  struct Tensor {
    py::object name;
    py::dtype dtype;
    std::vector<py::ssize_t> shape;

    explicit Tensor(py::handle description);
    size_t bytes() const;
    bool matches(PyObject* array) const;
  };
  struct Commit {
    py::array next, current;
  };

  Runner runner_;
  std::vector<Tensor> inputs_, outputs_;
  std::vector<py::array> variables_;
  std::vector<Commit> commits_;
  size_t arena_bytes_ = kCacheLine;
  bool is_brief_ = false;
};

}  // namespace ulna
