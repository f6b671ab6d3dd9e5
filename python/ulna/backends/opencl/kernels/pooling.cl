// Pooling. A work-item folds one window of LANES channels into `total` with FOLD.

kernel void run(ARGUMENTS) {
  OPERANDS
  const int item = get_global_id(0);
  if (item >= count) return;
  const int channel = item * LANES % channels, pixel = item * LANES / channels;
  const int image = pixel / (output_height * output_width), position = pixel % (output_height * output_width);
  const int first_row = position / output_width * row_stride - top;
  const int first_column = position % output_width * column_stride - left;

  sum total = (sum)(initial);
  for (int tap_row = 0; tap_row < kernel_height; ++tap_row) {
    const int row = first_row + tap_row * row_dilation;
    if ((uint)row >= (uint)height) continue;
    for (int tap_column = 0; tap_column < kernel_width; ++tap_column) {
      const int column = first_column + tap_column * column_dilation;
      if ((uint)column >= (uint)width) continue;
      const sum value = load_x(((image * height + row) * width + column) * channels + channel);
      total = FOLD(total, value);
    }
  }
  real v = to_real(total);
  EPILOGUE
  store_y(v, item * LANES);
}
