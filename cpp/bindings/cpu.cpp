// What Python must know of CpuAcc's kernels to pack weights for them.
#include "bindings/functions.h"
#include "kernels/winograd.h"
#include "kernels/winograd_line.h"
#include "packing/byte_pairs.h"
#include "packing/narrow.h"
#include "packing/transpose.h"
#include "runtime/step.h"
#include "runtime/system.h"
#include "runtime/traits.h"

namespace ulna {
namespace {

template <class T>
py::array_t<T> to_array(const std::vector<T>& values) {
  return py::array_t<T>(values.size(), values.data());
}

py::tuple pack_groups(const py::array_t<int16_t, py::array::c_style>& weights, size_t lanes, bool counts_loads) {
  require(weights.ndim() == 4 && weights.size() > 0 && weights.shape(3) % 4 == 0, "expected runs of whole units");
  require(lanes == 8 || lanes == 16, "no set with byte pairs has so many lanes");
  PairedWeights packed;
  packed.weights.reserve(weights.size() / 8 * 9);
  for (py::ssize_t group = 0; group < weights.shape(0); ++group)
    pack_byte_pairs(weights.data(group), weights.shape(1), weights.shape(2), weights.shape(3), PairedShape(lanes),
                    counts_loads, packed);
  return py::make_tuple(to_array(packed.weights), to_array(packed.offsets), to_array(packed.orders),
                        to_array(packed.panels), packed.instructions);
}

void transpose_matrices(const py::array& source, const py::array& target) {
  require(source.ndim() == 3 && target.ndim() == 3 && source.itemsize() == 4 && target.itemsize() == 4 &&
              target.shape(0) == source.shape(0) && target.shape(1) == source.shape(2) &&
              target.shape(2) >= source.shape(1) && target.writeable(),
          "the target does not fit the matrices");
  if (target.size() == 0) return;
  require(has_flags(target, kAligned) && (target.shape(2) == 1 || target.strides(2) == 4) &&
              (target.shape(1) == 1 || target.strides(1) == 4 * target.shape(2)),
          "each of the target's matrices must be contiguous");
  for (py::ssize_t index = 0; index < source.shape(0); ++index) {
    const StridedUnits matrix{address_of(source) + index * source.strides(0), size_t(source.shape(1)),
                              size_t(source.shape(2)), source.strides(1), source.strides(2)};
    transpose_units(matrix, target.shape(2),
                    reinterpret_cast<uint32_t*>(address_of(target) + index * target.strides(0)));
  }
}

py::object bytes_to_line(const Call& call) {
  const py::handle array = call.exactly<1>()[0];
  if (Py_TYPE(array.ptr()) != numpy.array_type) throw py::type_error("expected an array");
  return py::int_(-reinterpret_cast<uintptr_t>(address_of(array)) % kCacheLine);
}

void pack_panels(const py::array& weights, const py::array& target, size_t lanes, size_t most_vectors) {
  require(weights.ndim() == 3 && weights.itemsize() == 4 && lanes > 0 && most_vectors > 0, "expected units for panels");
  const size_t groups = weights.shape(0), outputs = weights.shape(1), depth = weights.shape(2);
  require(to_writable(target).count == 4 * groups * round_up(outputs, lanes) * depth, "the panels do not fit");
  if (target.size() == 0) return;
  const Panels panels(divide_up(outputs, lanes), most_vectors);
  uint32_t* next = reinterpret_cast<uint32_t*>(address_of(target));
  for (size_t group = 0; group < groups; ++group) {
    for (size_t panel = 0; panel < panels.count; ++panel) {
      const size_t first = panels.first_vector(panel) * lanes, width = panels.vectors(panel) * lanes;
      const std::byte* const start =
          address_of(weights) + ptrdiff_t(group) * weights.strides(0) + ptrdiff_t(first) * weights.strides(1);
      transpose_units({start, lesser(width, outputs - first), depth, weights.strides(1), weights.strides(2)}, width,
                      next);
      next += depth * width;
    }
  }
}

bool narrow_floats(const py::array& floats, const py::array& target, bool to_bfloat16) {
  require((floats.flags() & target.flags() & kPlainLayout) == kPlainLayout && floats.itemsize() == 4 &&
              target.itemsize() == 2 && floats.size() == target.size() && target.writeable(),
          "the target does not fit the floats");
  const auto narrow = to_bfloat16 ? narrow_to_bfloat16 : narrow_to_float16;
  return narrow({static_cast<const uint32_t*>(floats.data()), size_t(floats.size())},
                reinterpret_cast<uint16_t*>(address_of(target)));
}

void widen_floats(py::handle halves, py::handle target) {
  const Bytes source = to_bytes(halves);
  require(has_flags(halves, kPlainLayout) && to_writable(target).count == 2 * source.size(),
          "the target does not fit the floats");
  widen_float16({reinterpret_cast<const uint16_t*>(source.data()), source.size() / 2},
                reinterpret_cast<uint32_t*>(address_of(target)));
}

}  // namespace

void bind_cpu(py::module_& module) {
  module.def("pack_byte_pairs", pack_groups);
  module.attr("bytes_to_line") = make_function(bytes_to_line);
  module.def("pack_panels", pack_panels);
  module.def("narrow_floats", narrow_floats);
  module.def("widen_floats", widen_floats);
  module.def("transpose_matrices", transpose_matrices);

  module.def("instruction_sets", [] {
    py::dict supported;
    for (const Isa isa : kAllIsas) supported[name_of(isa)] = is_supported(isa);
    return supported;
  });

  module.def("isa_traits", [] {
    using namespace py::literals;
    py::dict all;
    for (const IsaTraits& traits : kIsaTraits) {
      all[to_str(traits.name)] =
          py::dict("lanes"_a = traits.lanes, "panel_vectors"_a = traits.panel_vectors,
                   "has_dot_bytes"_a = traits.has_dot_bytes, "dot_bytes_is_signed"_a = traits.dot_bytes_is_signed,
                   "splits_words"_a = traits.splits_words, "pairs_depth"_a = traits.pairs_depth,
                   "has_byte_pairs"_a = traits.has_byte_pairs, "has_halves"_a = traits.has_halves);
    }
    return all;
  });

  module.def("usable_cores", os::usable_cores);
  module.def("memory_hierarchy", [] {
    const Target here = Target::here(Isa::portable, 1);
    return py::make_tuple(here.level2_bytes, here.level3_bytes, here.spilled_bytes_per_cycle,
                          here.uncached_bytes_per_cycle);
  });

  module.def("panel_vectors", [](size_t vectors, size_t most_vectors) {
    require(vectors > 0 && most_vectors > 0, "a panel needs a vector");
    const Panels panels(vectors, most_vectors);
    py::list each;
    for (size_t panel = 0; panel < panels.count; ++panel) each.append(panels.vectors(panel));
    return each;
  });

  module.attr("WINOGRAD_POINTS") = py::make_tuple(0, kWinogradNear, -kWinogradNear, kWinogradFar, -kWinogradFar);

  py::dict line_points;
  for (size_t span = kLeastLineSpan; span <= kMostLineSpan; ++span) {
    py::list points;
    for (size_t pair = 0; pair < (span - 1) / 2; ++pair) points.append(kLinePoints[span - kLeastLineSpan][pair]);
    line_points[py::int_(span)] = points;
  }
  module.attr("LINE_POINTS") = line_points;

  module.def("pretend_thread_rates", [](const py::list& rates) {
    require(1 <= rates.size() && rates.size() <= kMaxThreads, "the number of threads is out of range");
    Crew crew(rates.size());
    Pace& pace = crew.team().pace();
    for (size_t part = 0; part < rates.size(); ++part) pace.report(part, rates[part].cast<float>());
    for (int timing = 0; timing < 100; ++timing) pace.learn(rates.size());
  });
}
}  // namespace ulna
