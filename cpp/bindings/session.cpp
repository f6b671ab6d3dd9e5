// A whole inference, from the caller's arguments to the dict of outputs, with no Python in between.
#include "plans/session.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <chrono>
#include <optional>

#include "bindings/conversions.h"
#include "bindings/gil.h"
#include "bindings/output_pool.h"

namespace ulna {
namespace {

// A run this short keeps the GIL: getting it back from another thread would take far longer than the run.
constexpr std::chrono::microseconds kBrief{5};

using Path = std::vector<std::shared_ptr<const Binding>>;

// What a variant's `notes` point to.
struct PythonNotes {
  py::object variant;
  std::vector<py::object> output_names, output_types;
};

// From a Ready of python/ulna/plans/variants.py.
VariantSpec to_variant(py::handle ready) {
  VariantSpec spec = read_variant(to_encoded(ready.attr("encoded")));
  for (const py::handle cell : ready.attr("cells")) {
    const py::object next = cell[py::int_(1)];
    spec.variables.push_back(
        {to_writable(cell[py::int_(0)]), next.is_none() ? Constant<std::byte>{} : to_writable(next)});
  }
  PythonNotes notes{ready.attr("variant"), {}, {}};
  for (const OutputSpec& output : spec.outputs) {
    notes.output_names.push_back(to_str(output.name));
    notes.output_types.push_back(to_dtype(output.type));
  }
  spec.notes = held(std::move(notes));
  return spec;
}

const PythonNotes& notes_of(const Binding& binding) {
  return *static_cast<const PythonNotes*>(binding.spec().notes.get());
}

struct PythonBinding {
  std::shared_ptr<const Binding> binding;

  const BoundProgram& bound() const { return binding->bound; }
};

py::list to_python(const Path& path) {
  py::list bindings;
  for (const auto& binding : path) bindings.append(PythonBinding{binding});
  return bindings;
}

// For each output of a last stage, the array among `targets` that it can be written to as it runs, or else null.
std::vector<py::object> usable_targets(const Run& run, py::handle targets) {
  const Binding& binding = *run.path().back();
  const PythonNotes& notes = notes_of(binding);
  std::vector<py::object> arrays(notes.output_names.size());
  std::vector<std::byte*> addresses(arrays.size());
  for (size_t index = 0; index < arrays.size(); ++index) {
    PyObject* array = PyDict_GetItem(targets.ptr(), notes.output_names[index].ptr());
    if (is_array_of(array, notes.output_types[index], kPlainLayout | kWritable) &&
        std::ranges::equal(shape_of(array), binding.output_shapes[index]))
      arrays[index] = py::reinterpret_borrow<py::object>(array), addresses[index] = address_of(array);
  }
  run.keep_safe(addresses);
  for (size_t index = 0; index < arrays.size(); ++index) {
    if (!addresses[index]) arrays[index] = {};
  }
  return arrays;
}

class PythonSession {
 public:
  PythonSession(py::handle target, const py::dict& input_types, py::object variants)
      : session_(to_target(target), element_bytes(input_types)), variants_(std::move(variants)) {
    for (const auto& [name, dtype] : input_types)
      inputs_.push_back({py::reinterpret_borrow<py::object>(name), py::reinterpret_borrow<py::object>(dtype)});
  }

  void add(py::handle ready) { Run(session_).add(to_variant(ready)); }

  // `timings` may receive each stage's binding and the seconds of its steps. `targets` may be a dict of arrays for
  // outputs.
  py::object run(py::handle inputs, py::handle targets, py::list* timings) {
    const bool is_dict = PyDict_CheckExact(inputs.ptr());
    if (inputs_.size() != (is_dict ? static_cast<size_t>(PyDict_GET_SIZE(inputs.ptr())) : 1)) return py::none();
    const py::tuple held(inputs_.size());  // another thread may empty the dict while the GIL is released
    for (size_t index = 0; index < inputs_.size(); ++index) {
      PyObject* array = is_dict ? PyDict_GetItem(inputs.ptr(), inputs_[index].name.ptr()) : inputs.ptr();
      if (!is_array_of(array, inputs_[index].dtype, kPlainLayout)) return py::none();
      PyTuple_SET_ITEM(held.ptr(), index, Py_NewRef(array));
    }
    Run run(session_);
    for (const py::handle input : held) run.add_input(address_of(input), shape_of(input));
    while (bind(run)) {
      if (py::object results = execute(run, targets, timings)) return results;
    }
    return py::none();
  }

  bool prepare(const std::vector<std::vector<int64_t>>& shapes) {
    Run run(session_);
    for (const auto& shape : shapes) run.add_input(nullptr, shape);
    return bind(run);
  }

  py::list latest() const { return to_python(session_.latest_path()); }

 private:
  struct Input {
    py::object name, dtype;
  };

  static std::vector<size_t> element_bytes(const py::dict& types) {
    std::vector<size_t> sizes;
    for (const auto& item : types) sizes.push_back(item.second.attr("itemsize").cast<size_t>());
    return sizes;
  }

  static bool bind_without_gil(Run& run) {
    const GilRelease released;
    return run.bind();
  }

  // Returns whether the stage has a program.
  bool bind(Run& run) const {
    bool is_bound = run.find() || bind_without_gil(run);
    if (!is_bound && !variants_.is_none()) {
      // Another thread may have added what is wanted while this one waited for its turn.
      const py::cpp_function supply([&] {
        if ((is_bound = bind_without_gil(run))) return;
        run.add(to_variant(variants_.attr("ready")(run.values(), to_python(run.path()), run.assumes_finite())));
        is_bound = bind_without_gil(run);
      });
      variants_.attr("in_turn")(supply);
    }
    return is_bound && run.path().back()->spec().program;
  }

  // Null if there is no memory for it.
  py::object new_output(const Binding& binding, size_t index) {
    const std::vector<int64_t>& shape = binding.output_shapes[index];
    std::optional<OutputPool::Scope> pooled;
    if (binding.output_bytes[index] >= OutputPool::kLeastBytes) pooled.emplace(pool_);
    return py::reinterpret_steal<py::object>(numpy.new_array(
        numpy.array_type, notes_of(binding).output_types[index].inc_ref().ptr(), static_cast<int>(shape.size()),
        reinterpret_cast<const Py_intptr_t*>(shape.data()), nullptr, nullptr, 0, nullptr));
  }

  // Returns the outputs if this was the last stage, and otherwise nothing.
  py::object execute(Run& run, py::handle targets, py::list* timings) {
    const std::shared_ptr<const Binding> binding = run.path().back();
    const PythonNotes& notes = notes_of(*binding);
    const bool is_last = !binding->spec().needed;
    const size_t count = is_last ? notes.output_names.size() : 0;
    require(count <= Program::kMostOperands, "there are too many outputs");
    auto** outputs = static_cast<std::byte**>(__builtin_alloca((1 + count) * sizeof(std::byte*)));
    const auto given = is_last && targets ? usable_targets(run, targets) : std::vector<py::object>();
    py::dict results;
    for (size_t index = 0; index < count; ++index) {
      const py::object array = targets && given[index] ? given[index] : new_output(*binding, index);
      if (!array || PyDict_SetItem(results.ptr(), notes.output_names[index].ptr(), array.ptr()) != 0) {
        PyErr_Clear();
        throw std::bad_alloc();
      }
      outputs[index] = address_of(array);
    }
    if (is_last) pool_.end_run();
    require(results.size() == count, "outputs must have different names");

    std::vector<double> seconds(timings ? binding->bound.program->size() : 0);
    const auto start = std::chrono::steady_clock::now();
    {
      const GilRelease released(binding->is_brief.load(std::memory_order_relaxed));
      if (!run.execute({outputs, count}, check_signals, timings ? seconds.data() : nullptr)) return {};
    }
    binding->is_brief.store(std::chrono::steady_clock::now() - start < kBrief, std::memory_order_relaxed);
    if (timings) timings->append(py::make_tuple(PythonBinding{binding}, seconds));
    return is_last ? py::object(std::move(results)) : py::object();
  }

  Session session_;
  py::object variants_;
  std::vector<Input> inputs_;
  OutputPool pool_;
};

// `session.run` as a plain builtin. Going through pybind11's dispatch takes a quarter of a tiny model's run.
py::object runner_of(const py::object& session) {
  static constexpr auto kRun = [](PyObject* capsule, PyObject* inputs) -> PyObject* {
    std::exception_ptr error;
    try {
      auto* const self = static_cast<PythonSession*>(PyCapsule_GetPointer(capsule, nullptr));
      return self->run(inputs, {}, nullptr).release().ptr();
    } catch (...) {
      if (!(error = std::current_exception())) throw;  // the thread is being ended
    }
    // One of pybind11's own functions turns it into Python's exception.
    return PyObject_CallNoArgs(py::cpp_function([error] { std::rethrow_exception(error); }).ptr());
  };
  static PyMethodDef method{"run", kRun, METH_O, nullptr};
  const py::capsule held(
      session.cast<PythonSession*>(), nullptr,
      +[](PyObject* capsule) { Py_XDECREF(static_cast<PyObject*>(PyCapsule_GetContext(capsule))); });
  PyCapsule_SetContext(held.ptr(), session.inc_ref().ptr());
  return owned(PyCFunction_New(&method, held.ptr()));
}

py::object output_shapes(const Binding& binding) {
  if (binding.spec().needed) return py::none();
  py::dict shapes;
  for (size_t index = 0; index < binding.spec().outputs.size(); ++index)
    shapes[to_str(binding.spec().outputs[index].name)] = py::tuple(py::cast(binding.output_shapes[index]));
  return shapes;
}

}  // namespace

void bind_session(py::module_& module) {
  py::class_<PythonBinding>(module, "Binding")
      .def_property_readonly("variant", [](const PythonBinding& self) { return notes_of(*self.binding).variant; })
      .def_property_readonly("has_program", [](const PythonBinding& self) { return bool(self.bound().program); })
      .def_property_readonly("registers", [](const PythonBinding& self) { return self.bound().registers; })
      .def_property_readonly("slices", [](const PythonBinding& self) { return self.binding->slices; })
      .def_property_readonly("scratch_bytes", [](const PythonBinding& self) { return self.binding->scratch_bytes; })
      .def_property_readonly("output_shapes", [](const PythonBinding& self) { return output_shapes(*self.binding); })
      .def_property_readonly("groups",
                             [](const PythonBinding& self) {
                               py::list groups;
                               for (const Range& group : self.bound().groups)
                                 groups.append(py::make_tuple(group.begin, group.end));
                               return groups;
                             })
      .def_property_readonly("blocks", [](const PythonBinding& self) {
        py::list blocks;
        auto number = self.bound().block_numbers.begin();
        for (const Block& block : self.bound().blocks)
          blocks.append(py::make_tuple(*number++, block.offset, block.bytes, block.first, block.last));
        return blocks;
      });

  module.def("registers_if_fits", [](py::handle table, const std::vector<int64_t>& values, bool assumes_finite) {
    return registers_if_fits(to_bytes(table), values, assumes_finite);
  });

  py::class_<PythonSession>(module, "Session")
      .def(py::init<py::handle, const py::dict&, py::object>())
      .def("add", &PythonSession::add)
      .def_property_readonly("run", runner_of)
      .def("run_into",
           [](PythonSession& self, py::handle inputs, const py::dict& targets, std::optional<py::list> timings) {
             return self.run(inputs, targets, timings ? &*timings : nullptr);
           })
      .def("prepare", &PythonSession::prepare)
      .def("latest", &PythonSession::latest);
}
}  // namespace ulna
