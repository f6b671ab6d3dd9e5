// CpuAcc's steps and programs.
#include "bindings/runner.h"
#include "kernels/traits.h"
#include "packing/byte_pairs.h"

namespace ulna {
namespace {

Isa supported_isa(const std::string& name) {
  for (const Isa isa : kAllIsas) {
    if (name == name_of(isa) && is_supported(isa)) return isa;
  }
  throw InvalidArgumentError("this CPU cannot run " + name);
}

ElementType element_type(const py::dtype& dtype) { return {dtype.kind(), static_cast<size_t>(dtype.itemsize())}; }

Constant<std::byte> constant(const py::array& array) {
  require((array.flags() & kPlainLayout) == kPlainLayout, "a constant must be contiguous and aligned");
  const auto release = [owner = array.inc_ref()](const void*) {
    const py::gil_scoped_acquire gil;
    owner.dec_ref();
  };
  return {std::shared_ptr<const void>(array.data(), release), static_cast<size_t>(array.nbytes())};
}

template <class T>
std::vector<T> cast_each(py::handle items) {
  std::vector<T> result;
  for (const py::handle item : items) result.push_back(item.cast<T>());
  return result;
}

Arguments arguments(Isa isa, size_t threads, const py::dict& values);

Arguments::Value argument(Isa isa, size_t threads, py::handle value) {
  if (py::isinstance<py::array>(value)) {
    const auto array = py::reinterpret_borrow<py::array>(value);
    return Arguments::Array{constant(array), element_type(array.dtype())};
  }
  if (PyIndex_Check(value.ptr())) return value.cast<int64_t>();
  if (py::isinstance<py::str>(value)) return value.cast<std::string>();
  if (py::isinstance<py::dtype>(value)) return element_type(value.cast<py::dtype>());
  if (py::isinstance<py::dict>(value))
    return std::make_shared<Arguments>(arguments(isa, threads, value.cast<py::dict>()));
  if (py::isinstance<py::tuple>(value) || py::isinstance<py::list>(value)) {
    if (py::len(value) > 0 && !PyIndex_Check(value[py::int_(0)].ptr())) return cast_each<std::shared_ptr<Step>>(value);
    return cast_each<int64_t>(value);
  }
  if (py::isinstance<Program>(value)) return std::make_shared<Program>(value.cast<const Program&>());
  return value.cast<double>();
}

Arguments arguments(Isa isa, size_t threads, const py::dict& values) {
  require(1 <= threads && threads <= kMaxThreads, "the number of threads is out of range");
  Arguments result(isa, threads);
  for (const auto& [name, value] : values) {
    if (!value.is_none()) result.set(name.cast<std::string>(), argument(isa, threads, value));
  }
  return result;
}

void append(Program& program, std::shared_ptr<Step> step, const py::list& operands, std::string label) {
  std::vector<Program::Place> places;
  for (const py::handle operand : operands) {
    if (py::isinstance<py::array>(operand)) {
      places.push_back({0, 0, constant(py::reinterpret_borrow<py::array>(operand))});
    } else {
      places.push_back({operand[py::int_(0)].cast<size_t>(), operand[py::int_(1)].cast<size_t>(), {}});
    }
  }
  program.append(std::move(step), places, std::move(label));
}

template <class T>
py::array_t<T> to_array(const std::vector<T>& values) {
  return py::array_t<T>(values.size(), values.data());
}

py::tuple pack_groups(const py::array_t<int16_t, py::array::c_style>& weights) {
  require(weights.ndim() == 4 && weights.size() > 0 && weights.shape(3) % 4 == 0, "expected runs of whole units");
  PairedWeights packed;
  packed.weights.reserve(weights.size() / 8 * 9);
  for (py::ssize_t group = 0; group < weights.shape(0); ++group)
    pack_byte_pairs(weights.data(group), weights.shape(1), weights.shape(2), weights.shape(3), packed);
  return py::make_tuple(to_array(packed.weights), to_array(packed.offsets), to_array(packed.orders),
                        to_array(packed.panels), packed.instructions);
}

void bind(py::module_& module) {
  module.def("pack_byte_pairs", pack_groups);

  module.def("instruction_sets", [] {
    py::dict supported;
    for (const Isa isa : kAllIsas) supported[name_of(isa)] = is_supported(isa);
    return supported;
  });

  module.def("isa_traits", [](const std::string& isa) {
    const IsaTraits& traits = kernels_for<IsaTraits>(supported_isa(isa));
    return py::make_tuple(traits.lanes, traits.panel_vectors, traits.has_dot_bytes, traits.dot_bytes_is_signed,
                          traits.splits_words, traits.pairs_depth,
                          kernels_for<PairedGemmKernels>(supported_isa(isa)).multiply != nullptr);
  });

  module.def("pretend_thread_rates", [](const py::list& rates) {
    require(1 <= rates.size() && rates.size() <= kMaxThreads, "the number of threads is out of range");
    Crew crew(rates.size());
    Pace& pace = crew.team().pace();
    for (size_t part = 0; part < rates.size(); ++part) pace.report(part, rates[part].cast<float>());
    for (int timing = 0; timing < 100; ++timing) pace.learn(rates.size());
  });

  py::class_<Step, std::shared_ptr<Step>>(module, "Step")
      .def(py::init([](const std::string& name, const std::string& isa, size_t threads, const py::dict& values) {
        return make_step(name, arguments(supported_isa(isa), threads, values));
      }))
      .def_readonly("scratch_bytes", &Step::scratch_bytes)
      .def_readonly("shared_bytes", &Step::shared_bytes)
      .def_readonly("needs_finite_inputs", &Step::needs_finite_inputs);

  py::class_<Program, std::shared_ptr<Program>>(module, "Program")
      .def(py::init())
      .def("append", append, py::arg("step").none(false), py::arg("operands"), py::arg("label"));

  py::class_<Runner>(module, "Runner")
      .def(py::init<std::shared_ptr<Program>, size_t>(), py::arg("program").none(false), py::arg("threads"))
      .def("run", [](Runner& runner, const py::list& slots) { return runner.run(slots, nullptr); })
      .def("run_timed", [](Runner& runner, const py::list& slots) -> py::object {
        py::array_t<double> seconds(runner.program().size());
        return runner.run(slots, seconds.mutable_data()) ? py::object(seconds) : py::none();
      });

  py::class_<Call>(module, "Call")
      .def(py::init<std::shared_ptr<Program>, size_t, py::list, py::list, py::list, py::list>(),
           py::arg("program").none(false), py::arg("threads"), py::arg("inputs"), py::arg("variables"),
           py::arg("outputs"), py::arg("commits"))
      .def("run", &Call::run);
}

const bool bound = add_binder(bind);

}  // namespace
}  // namespace ulna
