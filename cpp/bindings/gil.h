// Native code that runs without the GIL, and how it still hears Ctrl-C and requests to stop.
#pragma once

#include "bindings/bindings.h"

namespace ulna {

// Like py::gil_scoped_release, which aborts the process if a daemon thread leaves it while the interpreter exits.
class GilRelease {
 public:
  // A run that is expected to be brief keeps the GIL, unless it lasts long enough to check for signals.
  explicit GilRelease(bool is_brief = false);
  ~GilRelease();
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
};

// Runs Python's signal handlers a few times a second, and throws what they raise. Other calls cost nanoseconds.
// It also throws once the StopFlag that this thread's call was made through is set.
void check_signals();

// An exiting interpreter ends a thread that wants the GIL by unwinding it, which would drop Python objects without the
// GIL. Such a thread sleeps here instead, as it does in Python 3.14.
[[noreturn]] void sleep_until_exit();

}  // namespace ulna
