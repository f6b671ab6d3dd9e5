// Linear interpolation along two neighbouring axes, columns first. `neighbours` and `weights` hold the output's rows,
// then its columns.

kernel void run(ARGUMENTS) {
  OPERANDS
  const int item = get_global_id(0);
  if (item >= count) return;
  const int channel = item * LANES % channels, pixel = item * LANES / channels;
  const int column = output_height + pixel % output_width, row = pixel / output_width % output_height;
  const int image = pixel / output_width / output_height;
  const int2 rows = (image * height + vload2(row, neighbours)) * width * channels + channel;
  const int2 columns = vload2(column, neighbours) * channels;

  real top = load_x(rows.x + columns.x), bottom = load_x(rows.y + columns.x);
  top += (load_x(rows.x + columns.y) - top) * weights[column];
  bottom += (load_x(rows.y + columns.y) - bottom) * weights[column];
  real v = resizes_rows ? top + (bottom - top) * weights[row] : top;
  EPILOGUE
  store_y(v, item * LANES);
}
