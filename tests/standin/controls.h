// What tests use to steer the stand-in driver and look inside it.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

namespace standin {
inline constexpr size_t kDefaultCapacity = size_t{2} << 30;
inline constexpr int kDefaultPatience = 3;
}  // namespace standin

extern "C" {

// Restores the settings below and forgets the call counts.
void standin_reset();
void standin_set_capacity(size_t device_bytes, size_t pinned_bytes);
// Queries say "not ready" this many times about one piece of work, and then run it.
void standin_set_patience(int polls);
// The nth call from now of `function` ("cuMemAlloc") does nothing and returns `result`.
void standin_fail(const char* function, int64_t nth, int result);
bool standin_failure_is_pending();

// Each of these texts is valid until the thread asks for another.
const char* standin_calls();  // lines of "function count"
const char* standin_live();   // lines of "resource count"
const char* standin_take_misuses();

// Runs all queued work.
void standin_drain();

// For playing another library, such as XLA. These are not counted, and no failure is injected.
CUstream standin_foreign_stream(int device);
void* standin_foreign_memory(int device, size_t bytes);
void standin_free_foreign_memory(void* address);  // Does not wait for the work that uses it.
int standin_read(void* to, const void* from, size_t bytes, CUstream stream);
}
