#include "driver/context.h"

#include <array>
#include <atomic>

namespace jx {
namespace {

CUdevice device_at(int ordinal) {
  int count = 0;
  check(driver().DeviceGetCount(&count), "counting GPUs");
  if (ordinal < 0 || ordinal >= count || ordinal >= kMaxDevices) {
    throw NoDeviceError("there is no GPU " + std::to_string(ordinal) + ": the driver sees " +
                        std::to_string(count) + ".");
  }
  CUdevice device = 0;
  check(driver().DeviceGet(&device, ordinal), "finding the GPU");
  return device;
}

}  // namespace

CUcontext primary_context(int ordinal) {
  static std::array<std::atomic<CUcontext>, kMaxDevices> contexts;
  const auto index = static_cast<size_t>(ordinal);
  CUcontext context = index < contexts.size() ? contexts[index].load() : nullptr;
  if (context == nullptr) {
    // Threads that race here retain the same context twice, which is harmless.
    check(driver().DevicePrimaryCtxRetain(&context, device_at(ordinal)), "opening the GPU");
    contexts[index].store(context);
  }
  return context;
}

int device_attribute(int ordinal, CUdevice_attribute attribute) {
  int value = 0;
  check(driver().DeviceGetAttribute(&value, attribute, device_at(ordinal)), "querying the GPU");
  return value;
}

ScopedContext::ScopedContext(CUcontext context) {
  CUcontext current = nullptr;
  check(driver().CtxGetCurrent(&current), "reading the current context");
  if (current == context) return;
  check(driver().CtxPushCurrent(context), "entering the GPU's context");
  pushed_ = true;
}

ScopedContext::~ScopedContext() {
  CUcontext popped = nullptr;
  if (pushed_) warn_on_failure(driver().CtxPopCurrent(&popped), "leaving the GPU's context");
}

}  // namespace jx
