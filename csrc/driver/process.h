// The state of the process, and a hook that lets a host language run while a call blocks.
#pragma once

namespace jx {

// Called once the driver has started. Children forked from then on cannot use it.
void watch_for_fork();
bool is_forked_child();

// From now on, destructors leave their resources to the operating system.
void begin_exit();
bool may_clean_up();

// Marks a scope that may wait for the GPU; the bindings release Python's lock for its length.
// Its end takes that lock back, so no mutex may be held across the end of the outermost one.
class Blocking {
 public:
  using Enter = void* (*)();
  using Leave = void (*)(void*);
  static void set_hooks(Enter enter, Leave leave);

  Blocking();
  ~Blocking();
  Blocking(const Blocking&) = delete;
  Blocking& operator=(const Blocking&) = delete;

 private:
  void* token_;
};

}  // namespace jx
