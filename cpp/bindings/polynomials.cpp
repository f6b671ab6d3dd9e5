// The inner loops of python/ulna/core/polynomials.py. Their numbers are Python's, since bounds outgrow 64 bits.
#include "bindings/functions.h"

namespace ulna {
namespace {

std::span<PyObject* const> checked_items(py::handle sequence, size_t least = 0) {
  if ((!PyTuple_Check(sequence.ptr()) && !PyList_Check(sequence.ptr())) || items_in(sequence).size() < least)
    throw py::type_error("expected a polynomial and its variables");
  return items_in(sequence);
}

struct Term {
  explicit Term(py::handle pair)
      : variables(checked_items(checked_items(pair, 2)[0])), coefficient(borrowed(items_in(pair)[1])) {}

  std::span<PyObject* const> variables;
  py::object coefficient;
};

py::object of_variable(py::handle values, py::handle variable) {
  return owned(PyObject_GetItem(values.ptr(), variable.ptr()));
}

py::object polynomial_value(const Call& call) {
  const auto [polynomial, values] = call.exactly<2>();
  py::object total = py::int_(0);
  for (const py::handle pair : checked_items(polynomial)) {
    Term term(pair);
    for (const py::handle variable : term.variables) term.coefficient *= of_variable(values, variable);
    total += term.coefficient;
  }
  return total;
}

py::object polynomial_bounds(const Call& call) {
  const auto [polynomial, ranges] = call.exactly<2>();
  const py::int_ zero(0);
  py::object low = zero, high = zero;
  for (const py::handle pair : checked_items(polynomial)) {
    const Term term(pair);
    py::object least = term.coefficient, most = least;
    for (const py::handle variable : term.variables) {
      const py::object range = of_variable(ranges, variable);
      const py::handle first = checked_items(range, 2)[0], last = items_in(range)[1];
      if (first >= zero) {
        least *= least > zero ? first : last, most *= most > zero ? last : first;
      } else {
        const std::array corners{least * first, least * last, most * first, most * last};
        const auto [smallest, largest] = std::minmax_element(corners.begin(), corners.end());
        least = *smallest, most = *largest;
      }
    }
    low += least, high += most;
  }
  return owned(PyTuple_Pack(2, low.ptr(), high.ptr()));
}

}  // namespace

void bind_polynomials(py::module_& module) {
  module.attr("polynomial_value") = make_function(polynomial_value);
  module.attr("polynomial_bounds") = make_function(polynomial_bounds);
}

}  // namespace ulna
