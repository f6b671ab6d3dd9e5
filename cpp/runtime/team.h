// The thread pool.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "runtime/pace.h"

namespace ulna {

// Worker threads that help one caller at a time. Teams belong to the process, not to a model: a run borrows the
// most recently used idle one, whose workers are the likeliest to be awake, and overlapping runs get one each.
//
// Every thread starts on its own share of the tasks, so that it meets the same rows from layer to layer, and then
// takes tasks from the others' ends. A slow, sleeping or descheduled worker thus holds up only the task that it is in.
class Team {
 public:
  using Function = void (*)(const void* closure, size_t task, size_t thread);

  static Team& borrow();
  void give_back();

  // Returns once all tasks are done. The caller is thread 0. `function` must not throw.
  void run(Function function, const void* closure, size_t tasks, size_t threads);

  Pace& pace() { return pace_; }

 private:
  // Two lines, as CPUs fetch neighbouring lines in pairs.
  static constexpr size_t kApart = 128;

  struct Job {
    Function function;
    const void* closure;
    size_t threads;
  };

  struct alignas(kApart) Lane {
    // The unclaimed tasks, as end << 32 | begin. A thread that holds a claim knows that the job is still live.
    std::atomic<uint64_t> tasks{0};
    std::atomic<uint32_t> asleep{0};
    Job job{};  // beside `tasks`, so that one cache miss brings a worker both

    bool has_tasks() const;
    bool claim(bool from_front, size_t& task);
  };

  Team() = default;
  size_t hire(size_t threads);
  size_t help(size_t thread);
  void wait_for_tasks(Lane& lane);

  Lane lanes_[kMaxThreads];
  alignas(kApart) std::atomic<size_t> done_by_workers_{0};
  alignas(kApart) size_t threads_ = 1;
  size_t owed_by_workers_ = 0;
  Team* next_idle_ = nullptr;
  Pace pace_;
};

}  // namespace ulna
