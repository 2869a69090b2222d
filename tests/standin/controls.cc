#include "controls.h"

#include <algorithm>
#include <utility>

#include "machine.h"

using namespace standin;

namespace {

Machine& m = machine();
thread_local std::string text;

const char* as_lines(const std::map<std::string, int64_t>& counts) {
  text.clear();
  for (const auto& [name, count] : counts) text += name + " " + std::to_string(count) + "\n";
  return text.c_str();
}

}  // namespace

void standin_reset() {
  std::lock_guard lock(m.mutex);
  m.device_capacity = m.pinned_capacity = kDefaultCapacity;
  m.patience = kDefaultPatience;
  m.injection = {};
  m.calls.clear();
}

void standin_set_capacity(size_t device_bytes, size_t pinned_bytes) {
  std::lock_guard lock(m.mutex);
  m.device_capacity = device_bytes;
  m.pinned_capacity = pinned_bytes;
}

void standin_set_patience(int polls) {
  std::lock_guard lock(m.mutex);
  m.patience = polls;
}

void standin_fail(const char* function, int64_t nth, int result) {
  std::lock_guard lock(m.mutex);
  m.injection = {function, nth, static_cast<CUresult>(result)};
}

bool standin_failure_is_pending() {
  std::lock_guard lock(m.mutex);
  return m.injection.calls_left > 0;
}

const char* standin_calls() {
  std::lock_guard lock(m.mutex);
  return as_lines(m.calls);
}

const char* standin_live() {
  std::lock_guard lock(m.mutex);
  const auto is_own_stream = [](const auto& entry) { return !entry.second->is_foreign; };
  const auto is_own_memory = [](const auto& entry) { return !entry.second.is_foreign; };
  return as_lines({{"streams", std::ranges::count_if(m.streams, is_own_stream)},
                   {"events", std::ssize(m.events)},
                   {"modules", std::ssize(m.modules)},
                   {"allocations", std::ranges::count_if(m.allocations, is_own_memory)},
                   {"device_bytes", m.used_bytes(0) + m.used_bytes(1)},
                   {"pinned_bytes", m.used_bytes(kHost)}});
}

const char* standin_take_misuses() {
  std::lock_guard lock(m.mutex);
  text = std::exchange(m.misuses, "");
  return text.c_str();
}

void standin_drain() {
  std::lock_guard lock(m.mutex);
  try {
    m.drain(kHost);
  } catch (CUresult) {
    m.misuses += "a queued kernel faulted\n";
  }
}

CUstream standin_foreign_stream(int device) {
  std::lock_guard lock(m.mutex);
  return m.add_stream(device, /*is_blocking=*/false, /*is_foreign=*/true);
}

void* standin_foreign_memory(int device, size_t bytes) {
  std::lock_guard lock(m.mutex);
  return m.allocate(bytes, device, /*is_foreign=*/true);
}

void standin_free_foreign_memory(void* address) {
  std::lock_guard lock(m.mutex);
  m.release(static_cast<char*>(address));
}

int standin_read(void* to, const void* from, size_t bytes, CUstream stream) {
  std::lock_guard lock(m.mutex);
  try {
    m.copy(static_cast<char*>(to), static_cast<const char*>(from), bytes, m.stream(stream));
  } catch (CUresult result) {
    return result;
  }
  return CUDA_SUCCESS;
}
