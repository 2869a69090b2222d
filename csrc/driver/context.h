// Devices, their primary contexts (the ones XLA uses), and making a context current.
#pragma once

#include "driver/api.h"

namespace jx {

inline constexpr int kMaxDevices = 64;

// Retained on first use and kept for the life of the process.
CUcontext primary_context(int ordinal);

int device_attribute(int ordinal, CUdevice_attribute attribute);

// Makes a context current until the scope ends.
class ScopedContext {
 public:
  explicit ScopedContext(CUcontext context);
  ~ScopedContext();
  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;

 private:
  bool pushed_ = false;
};

}  // namespace jx
