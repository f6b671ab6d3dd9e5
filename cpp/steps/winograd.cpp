// Float 3x3 convolutions by Winograd's method: a tile of size^2 outputs takes (size + 2)^2 products for each pair of
// channels, instead of 9 * size^2. The products are one matrix product for each plane of the transformed tiles.
#include "kernels/winograd.h"

#include "kernels/gemm.h"
#include "kernels/traits.h"
#include "runtime/float_mode.h"
#include "steps/elementwise.h"
#include "steps/window_step.h"

namespace ulna {
namespace {

class WinogradStep : public WindowStep {
 public:
  explicit WinogradStep(const Arguments& a)
      : WindowStep(a, sizeof(float)),
        lanes_(kernels_for<IsaTraits>(a.isa).lanes),
        size_(a.flag("large_tiles") ? 4 : 2),
        planes_((size_ + 2) * (size_ + 2)),
        outputs_(a.size("outputs", 1, INT32_MAX)),
        block_tiles_(a.size("block_tiles", 1, 1024)),
        transforms_(size_ == 4 ? kernels_for<WinogradKernels>(a.isa).four : kernels_for<WinogradKernels>(a.isa).two),
        multiply_(kernels_for<FloatGemmKernels>(a.isa).floats),
        panels_(divide_up(outputs_, lanes_), kernels_for<IsaTraits>(a.isa).panel_vectors),
        epilogue_(a, round_up(outputs_, lanes_)),
        followers_(a, sizeof(float)),
        weights_(a.array<float>("weights", product(planes_, window_.channels, round_up(outputs_, lanes_)))),
        bias_(a.array<float>("bias", round_up(outputs_, lanes_))),
        zeros_(greater(window_.channels, panels_.vectors(0) * lanes_)),
        tile_floats_(round_up(window_.channels, lanes_)),
        prefetches_(a.flag("prefetches")) {
    for (const Axis& axis : {window_.y, window_.x})
      require(axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1, "expected a dense 3x3 window");
    require(product(block_tiles_, tile_floats_, sizeof(float)) <= INT32_MAX, "there are too many channels");
    for (size_t tile = 0; tile < block_tiles_; ++tile) tile_offsets_.push_back(tile * tile_floats_ * sizeof(float));
    for (size_t k = 0; k < window_.channels; ++k) depth_offsets_.push_back(k * sizeof(float));
    // An odd number of cache lines apart, so that a tile's planes do not all compete for one set.
    const auto plane_stride = [&](size_t floats) { return (divide_up(block_tiles_ * floats, 16) | 1) * 16; };
    input_plane_ = plane_stride(tile_floats_), product_plane_ = plane_stride(panels_.vectors(0) * lanes_);
    scratch_bytes = planes_ * (input_plane_ + product_plane_) * sizeof(float);
    output_bytes = {product(output_pixels(), outputs_, sizeof(float))};
    if (epilogue_.residual_channels())
      input_bytes.push_back(product(output_pixels(), epilogue_.residual_channels(), sizeof(float)));
    cycles_ = output_pixels() * weights_.count / (size_ * size_ * 2 * lanes_);
  }

  // With few tiles, threads share the weights instead, and each transforms all of the input.
  void run(Operands operands, const Context& context) const override {
    const size_t tasks = tasks_for(cycles_, context.crew.threads());
    const bool by_channels = panels_.count >= tasks && (output_pixels() < size_ * size_ * block_tiles_ * tasks ||
                                                        weights_.count * 4 > 4 * output_bytes[0]);
    context.parallel(tasks, [=, this](size_t task, std::byte* scratch) {
      if (by_channels) return compute(operands, {0, rows_}, share(panels_.count, tasks, task), scratch);
      run_rows(operands, share(rows_, tasks, task, size_), scratch);
    });
  }

  void run_rows(Operands operands, Range rows, std::byte* scratch) const override {
    compute(operands, rows, {0, panels_.count}, scratch);
  }

 private:
  // Consecutive tiles of some rows of one image.
  struct Block {
    size_t image;
    Range rows, tiles;
  };

  void compute(Operands operands, Range rows, Range panels, std::byte* scratch) const {
    const FloatMode mode(FloatMode::kFlush);
    float *transformed = reinterpret_cast<float*>(scratch), *products = transformed + planes_ * input_plane_;
    for_each_image(rows, [&](size_t image, Range own) {
      const size_t tiles = divide_up(own.size(), size_) * divide_up(window_.x.output, size_);
      for (size_t first = 0; first < tiles; first += block_tiles_) {
        const Block block{image, own, {first, lesser(tiles, first + block_tiles_)}};
        transform_input(operands, block, transformed);
        for (size_t panel = panels.begin; panel < panels.end; ++panel) {
          multiply(block.tiles.size(), panel, transformed, products);
          transform_output(operands, block, panel, products);
        }
      }
    });
  }

  // Calls body(index in the block, first output row, first output column).
  template <class Body>
  void for_each_tile(const Block& block, const Body& body) const {
    const size_t across = divide_up(window_.x.output, size_);
    size_t row = block.rows.begin + block.tiles.begin / across * size_, column = block.tiles.begin % across * size_;
    for (size_t index = 0; index < block.tiles.size(); ++index) {
      body(index, row, column);
      if ((column += size_) >= window_.x.output) column = 0, row += size_;
    }
  }

  void transform_input(Operands operands, const Block& block, float* transformed) const {
    const Axis &y = window_.y, &x = window_.x;
    const float* image = reinterpret_cast<const float*>(operands.get(0) + block.image * image_bytes());
    // Rows that only unwanted outputs would read may not exist yet in a chain.
    const size_t rows = lesser<size_t>(y.input, greater<ptrdiff_t>(0, y.start(block.rows.end) + 2)), span = size_ + 2;
    for_each_tile(block, [&](size_t index, size_t top, size_t left) {
      const float *pixels[36], **next = pixels;
      for (size_t row = y.start(top), r = 0; r < span; ++r, ++row) {
        for (size_t column = x.start(left), c = 0; c < span; ++c, ++column) {
          *next++ =
              row < rows && column < x.input ? image + (row * x.input + column) * window_.channels : zeros_.data();
        }
      }
      transforms_.input(pixels, window_.channels, transformed + index * tile_floats_, input_plane_);
    });
  }

  // The weights are [panel][plane][input channel][vector][lane], so they are read from start to end.
  void multiply(size_t tiles, size_t panel, const float* transformed, float* products) const {
    const size_t vectors = panels_.vectors(panel), plane_floats = window_.channels * vectors * lanes_;
    const float* weights = weights_.data() + panels_.first_vector(panel) * lanes_ * window_.channels * planes_;
    Gemm gemm{};
    gemm.pixel_offsets = tile_offsets_.data(), gemm.pixels = tiles;
    gemm.depth_offsets = depth_offsets_.data(), gemm.depth = window_.channels;
    gemm.panels = Panels(vectors, vectors), gemm.channels = vectors * lanes_;
    gemm.bias = zeros_.data(), gemm.output_stride = gemm.channels * sizeof(float);
    gemm.prefetches = prefetches_;
    for (size_t plane = 0; plane < planes_; ++plane, weights += plane_floats) {
      gemm.input = reinterpret_cast<const std::byte*>(transformed + plane * input_plane_);
      gemm.weights = reinterpret_cast<const std::byte*>(weights);
      gemm.upcoming = reinterpret_cast<const std::byte*>(weights + plane_floats);
      gemm.output = reinterpret_cast<std::byte*>(products + plane * product_plane_);
      multiply_(gemm, {0, 1});
    }
  }

  void transform_output(Operands operands, const Block& block, size_t panel, const float* products) const {
    const size_t width = window_.x.output, channel = panels_.first_vector(panel) * lanes_,
                 floats = panels_.vectors(panel) * lanes_;
    for_each_tile(block, [&](size_t index, size_t top, size_t left) {
      const size_t pixel = (block.image * window_.y.output + top) * width + left;
      const WinogradTile tile{operands.get<float>(input_bytes.size()) + pixel * outputs_,
                              lesser(size_, block.rows.end - top),
                              lesser(size_, width - left),
                              width,
                              outputs_,
                              channel,
                              lesser(floats, outputs_ - channel),
                              bias_.data(),
                              epilogue_.at(operands, pixel)};
      transforms_.output(products + index * floats, product_plane_, tile);
      for (size_t i = 0; followers_.any() && i < tile.rows * tile.columns; ++i) {
        float* finished = tile.output + (i / tile.columns * width + i % tile.columns) * outputs_ + channel;
        followers_.apply(reinterpret_cast<std::byte*>(finished), nullptr, tile.channels);
      }
    });
  }

  size_t lanes_, size_, planes_, outputs_, block_tiles_;
  WinogradTransforms transforms_;
  GemmKernel multiply_;
  Panels panels_;
  FloatEpilogueArguments epilogue_;
  Followers followers_;
  Constant<float> weights_, bias_;
  std::vector<float> zeros_;
  size_t tile_floats_, input_plane_, product_plane_;
  bool prefetches_;
  std::vector<uint32_t> tile_offsets_, depth_offsets_;
};

const bool registered = register_step<WinogradStep>("winograd");

}  // namespace
}  // namespace ulna
