// Copies between host and device memory.
#pragma once

#include <cstddef>
#include <optional>

#include "runtime/stream.h"

namespace jx {

// Queues a copy between any two of device and pinned memory.
void copy_async(void* to, const void* from, size_t bytes, const Stream& stream);

// Copies from any host memory, and returns once that has been read. The device side may still be
// in flight on `stream`.
void upload(char* device, const char* host, size_t bytes, const Stream& stream);

// Copies to any host memory, and returns once the bytes are there.
void download(char* host, const char* device, size_t bytes, const Stream& stream);

// The GPU that holds an address. Nothing for host memory, pinned or not.
std::optional<int> device_holding(const void* address);
bool is_pinned(const void* address);

}  // namespace jx
