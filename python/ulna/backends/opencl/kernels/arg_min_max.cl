// The position of each row's largest or smallest element. As in NumPy, a NaN beats every number.

kernel void run(ARGUMENTS) {
  OPERANDS
  FIND_ROW;
  element best = load_x(start);
  int position = 0;
  ALONG_ROW {
    const element value = load_x(index);
    const bool is_nan = isnan((float)value), has_nan = isnan((float)best);
    const bool wins = (largest ? value > best : value < best) || (is_nan && !has_nan);
    const bool ties = value == best || (is_nan && has_nan);
    if (wins || (ties && last)) {
      best = value;
      position = step;
    }
  }
  store_y(position, row);
}
