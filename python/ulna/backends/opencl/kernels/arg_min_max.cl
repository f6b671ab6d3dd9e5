// The position of each row's largest or smallest element. As in NumPy, a NaN beats every number.

kernel void run(ARGUMENTS) {
  OPERANDS
  FIND_ROW;
  element best = load_x(start);
  int position = 0;
  ALONG_ROW {
    const element value = load_x(index);
    const bool wins = (largest ? value > best : value < best) || (value != value && best == best);
    const bool ties = value == best || (value != value && best != best);
    if (wins || (ties && last)) {
      best = value;
      position = step;
    }
  }
  store_y(position, row);
}
