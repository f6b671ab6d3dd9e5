#include "kernels/reduction.h"

#include <numeric>

#include "tests/harness.h"

namespace ulna::test {
namespace {

using Line = std::vector<double>;

struct Shape {
  size_t outer, length, inner;

  size_t size() const { return outer * length * inner; }
  Slabs of(const GuardedMemory& x, const GuardedMemory& y) const {
    return {x.bytes(), y.bytes(), outer, length, inner};
  }
  // The index of the line that an element is on.
  size_t line_of(size_t element) const { return element / (length * inner) * inner + element % inner; }

  std::vector<Line> lines(const std::vector<double>& x) const {
    std::vector<Line> result(outer * inner);
    for (size_t i = 0; i < x.size(); ++i) result[line_of(i)].push_back(x[i]);
    return result;
  }
};

double sum(const Line& line) { return std::accumulate(line.begin(), line.end(), 0.); }
double largest(const Line& line) { return *std::max_element(line.begin(), line.end()); }
double smallest(const Line& line) { return *std::min_element(line.begin(), line.end()); }

double squared_distances(const Line& line, double from) {
  return std::accumulate(line.begin(), line.end(), 0.,
                         [&](double total, double x) { return total + (x - from) * (x - from); });
}

void for_each_shape(bool has_columns, const std::function<void(const ReductionKernels&, Shape)>& body) {
  for_each_isa([&](Isa isa) {
    const auto run = [&](Shape shape) {
      INFO(shape.outer, " by ", shape.length, " by ", shape.inner);
      body(kernels_for<ReductionKernels>(isa), shape);
    };
    for (const size_t count : kCounts) {
      run({1, count, 1}), run({19, count, 1});
      if (has_columns) run({2, static_cast<size_t>(random_integer(1, 9)), count});
    }
    run({1, 4500, 1});
  });
}

TEST_CASE("reductions") {
  for_each_shape(true, [](const ReductionKernels& kernels, Shape shape) {
    for_each_real_type([&]<class T>(T, size_t type) {
      const Buffer<T> x(shape.size()), y(shape.outer * shape.inner);
      const std::vector<Line> lines = shape.lines(x.values());
      for (const auto operation : {Reduction::kSum, Reduction::kMaximum, Reduction::kMinimum}) {
        const bool adds = operation == Reduction::kSum;
        const Reduction r{operation, kIsFloat<T> ? 0 : 9, adds ? 1.f / shape.length : 0.5f, some_range<T>()};
        kernels.reduce[type](r, shape.of(x, y), {0, shape.inner});
        const auto expected = [&](size_t i) {
          const double total = (adds ? sum : operation == Reduction::kMaximum ? largest : smallest)(lines[i]);
          return in_range<T>(static_cast<float>(total - r.input_zero * (adds ? shape.length : 1)) * r.multiplier,
                             r.range);
        };
        expect_each(y, expected, kExactUnlessFloat<T>);
      }
    });
  });
}

TEST_CASE("the first extreme is found") {
  for_each_shape(false, [](const ReductionKernels& kernels, Shape shape) {
    for_each_real_type([&]<class T>(T, size_t type) {
      const Buffer<T> x(shape.size());
      const Buffer<int32_t> highest(shape.outer);
      const Buffer<int64_t> lowest(shape.outer, -1, -1);
      if constexpr (kIsFloat<T>) x[random_integer(0, x.size() - 1)] = shape.outer > 1 ? kNan : 0;
      kernels.arg_extreme[type](true, 4, shape.of(x, highest));
      kernels.arg_extreme[type](false, 8, shape.of(x, lowest));
      const std::vector<Line> lines = shape.lines(x.values());
      const auto position = [](const Line& line, double wanted) {
        const auto nan = std::find_if(line.begin(), line.end(), [](double value) { return std::isnan(value); });
        return (nan != line.end() ? nan : std::find(line.begin(), line.end(), wanted)) - line.begin();
      };
      expect_each(highest, [&](size_t i) { return position(lines[i], largest(lines[i])); });
      expect_each(lowest, [&](size_t i) { return position(lines[i], smallest(lines[i])); });
    });
  });
}

TEST_CASE("float softmax") {
  for_each_shape(true, [](const ReductionKernels& kernels, Shape shape) {
    const Buffer<float> x(shape.size(), 190, 200), y(shape.size());
    std::vector<double> sums(shape.outer * shape.inner);
    for (size_t i = 0; i < x.size(); ++i) sums[shape.line_of(i)] += std::exp(0.5 * x[i]);
    const auto expected = [&](size_t i) { return std::exp(0.5 * x[i]) / sums[shape.line_of(i)]; };
    kernels.softmax(0.5f, false, shape.of(x, y));
    expect_each(y, expected, {0, 2e-6});
    kernels.softmax(0.5f, true, shape.of(x, y));
    expect_each(y, [&](size_t i) { return std::log(expected(i)); }, kRounding);
  });
}

TEST_CASE("integer softmax") {
  const Buffer<int32_t> exponentials(1 << 16);
  for (size_t i = 0; i < exponentials.size(); ++i) exponentials[i] = 0x1p30 / (1 + 0.1 * i * i);
  for_each_shape(false, [&](const ReductionKernels& kernels, Shape shape) {
    for_each_stored_type([&]<class T>(T, size_t type) {
      const Buffer<T> x(shape.size()), y(shape.size());
      const Buffer<int32_t> weights(shape.length + 16);
      const OutputRange range{kLowest<T>, kHighest<T>, T(kLowest<T>)};
      const float multiplier = (range.high - range.low + 1) * 0x1p-62f;
      kernels.integer_softmax[type](exponentials.data(), multiplier, range, shape.of(x, y), weights.data());
      std::vector<double> expected;
      for (Line line : shape.lines(x.values())) {
        const double top = largest(line);
        for (double& value : line) value = exponentials[top - value];
        const float factor = static_cast<float>((int64_t{1} << 62) / static_cast<int64_t>(sum(line))) * multiplier;
        for (const float weight : line) expected.push_back(in_range<T>(weight * factor, range));
      }
      expect(y.values(), expected);
    });
  });
}

TEST_CASE("normalising rows") {
  for_each_shape(false, [](const ReductionKernels& kernels, Shape shape) {
    const Buffer<float> x(shape.size()), y(shape.size()), scale(shape.length), bias(shape.length);
    for (const bool centre : {false, true}) {
      kernels.normalize_rows(0.01f, centre, scale.data(), bias.data(), shape.of(x, y));
      std::vector<double> expected;
      for (const Line& line : shape.lines(x.values())) {
        const double mean = centre ? sum(line) / shape.length : 0;
        const double deviation = std::sqrt(squared_distances(line, mean) / shape.length + 0.01);
        for (size_t i = 0; i < shape.length; ++i) expected.push_back((line[i] - mean) / deviation * scale[i] + bias[i]);
      }
      expect(y.values(), expected, kRounding);
    }
  });
}

TEST_CASE("moments and affine maps of channels") {
  for_each_shape(true, [](const ReductionKernels& kernels, Shape shape) {
    shape.outer = 1;
    const Buffer<float> x(shape.size(), 0, 2), y(shape.size()), a(shape.inner), b(shape.inner);
    kernels.channel_affine({a.data(), b.data(), -1, 2}, x.data(), y.data(), shape.length, shape.inner);
    expect_each(
        y, [&](size_t i) { return std::clamp(x[i] * a[i % a.size()] + b[i % b.size()], -1.f, 2.f); }, kRounding);
    kernels.column_moments(x.data(), shape.length, shape.inner, a.data(), b.data());
    const std::vector<Line> lines = shape.lines(x.values());
    expect_each(a, [&](size_t i) { return sum(lines[i]); }, kRounding);
    expect_each(b, [&](size_t i) { return squared_distances(lines[i], sum(lines[i]) / shape.length); }, kRounding);
  });
}

}  // namespace
}  // namespace ulna::test
