#include "driver/process.h"

#include <pthread.h>

#include <atomic>
#include <new>

namespace jx {
namespace {

std::atomic<bool> forked{false};
std::atomic<bool> exiting{false};
Blocking::Enter enter_hook = nullptr;
Blocking::Leave leave_hook = nullptr;

}  // namespace

void watch_for_fork() {
  if (pthread_atfork(nullptr, nullptr, [] { forked = true; }) != 0) throw std::bad_alloc();
}

bool is_forked_child() { return forked.load(std::memory_order_relaxed); }

void begin_exit() { exiting = true; }

bool may_clean_up() { return !is_forked_child() && !exiting.load(std::memory_order_relaxed); }

void Blocking::set_hooks(Enter enter, Leave leave) {
  enter_hook = enter;
  leave_hook = leave;
}

Blocking::Blocking() : token_(enter_hook != nullptr ? enter_hook() : nullptr) {}

Blocking::~Blocking() {
  if (token_ != nullptr) leave_hook(token_);
}

}  // namespace jx
