#include "kernels/winograd.h"

#include "tests/convolution.h"

namespace ulna::test {
namespace {

// Row `point` of the matrix that transforms three weights: their polynomial's value there, over Lagrange's divisor.
double weight_factor(size_t size, size_t point, size_t tap) {
  const std::vector<double> points =
      size == 2 ? std::vector<double>{0, 1, -1}
                : std::vector<double>{0, kWinogradNear, -kWinogradNear, kWinogradFar, -kWinogradFar};
  if (point == points.size()) return tap == 2;
  double factor = std::pow(points[point], tap);
  for (const double other : points) factor /= other == points[point] ? 1 : points[point] - other;
  return factor;
}

// With each channel's planes multiplied by its own weights, the two transforms make a depthwise convolution.
void check_tile(const WinogradTransforms& transforms, size_t size, size_t channels, size_t lanes) {
  const size_t span = size + 2, padded = round_up(channels, lanes);
  const size_t rows = random_integer(1, size), columns = random_integer(1, size);
  const Buffer<float> image(span * span * channels, -1, 1), weights(9 * channels, -0.3, 0.3), bias(padded);
  const Buffer<float> planes(span * span * padded), output(rows * columns * channels);
  std::vector<const float*> pixels;
  for (size_t pixel = 0; pixel < span * span; ++pixel) pixels.push_back(&image[pixel * channels]);
  transforms.input(pixels.data(), channels, planes.data(), padded);

  for (size_t plane = 0; plane < span * span; ++plane) {
    std::vector<double> factors(channels);
    for (size_t tap = 0; tap < 9; ++tap) {
      const double factor = weight_factor(size, plane % span, tap / 3) * weight_factor(size, plane / span, tap % 3);
      for (size_t c = 0; c < channels; ++c) factors[c] += factor * weights[tap * channels + c];
    }
    for (size_t c = 0; c < channels; ++c) planes[plane * padded + c] *= factors[c];
  }
  const RandomEpilogue finish(rows * columns, channels, lanes);
  transforms.output(planes.data(), padded,
                    {output.data(), rows, columns, columns, channels, 0, channels, bias.data(), finish.epilogue});

  const auto expected = [&](size_t i) {
    const size_t pixel = i / channels, c = i % channels;
    double sum = bias[c];
    for (size_t tap = 0; tap < 9; ++tap)
      sum += weights[tap * channels + c] * pixels[(pixel / columns + tap / 3) * span + pixel % columns + tap % 3][c];
    return finish(sum, pixel, c);
  };
  expect_each(output, expected, kRounding);
}

TEST_CASE("Winograd transforms") {
  for_each_isa([](Isa isa) {
    for (const size_t channels : kCounts) {
      CAPTURE(channels);
      check_tile(kernels_for<WinogradKernels>(isa).two, 2, channels, kernels_for<IsaTraits>(isa).lanes);
      check_tile(kernels_for<WinogradKernels>(isa).four, 4, channels, kernels_for<IsaTraits>(isa).lanes);
    }
  });
}

}  // namespace
}  // namespace ulna::test
