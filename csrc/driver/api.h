// The CUDA driver, opened at run time so that the package imports without one.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string>
#include <string_view>

#include "driver/errors.h"
#include "driver/process.h"

namespace jx {

// Each function is resolved at the version that its type names. Members drop the "cu" prefix,
// which keeps them clear of the macros by which cuda.h renames many functions.
#define JX_DRIVER_FUNCTIONS(X)                       \
  X(CtxGetCurrent, 4000)                             \
  X(CtxGetDevice, 2000)                              \
  X(CtxPopCurrent, 4000)                             \
  X(CtxPushCurrent, 4000)                            \
  X(DeviceGet, 2000)                                 \
  X(DeviceGetAttribute, 2000)                        \
  X(DeviceGetCount, 2000)                            \
  X(DevicePrimaryCtxGetState, 7000)                  \
  X(DevicePrimaryCtxRetain, 7000)                    \
  X(DriverGetVersion, 2020)                          \
  X(EventCreate, 2000)                               \
  X(EventDestroy, 4000)                              \
  X(EventElapsedTime, 2000)                          \
  X(EventQuery, 2000)                                \
  X(EventRecord, 2000)                               \
  X(EventSynchronize, 2000)                          \
  X(FuncGetAttribute, 2020)                          \
  X(FuncSetAttribute, 9000)                          \
  X(GetErrorName, 6000)                              \
  X(GetErrorString, 6000)                            \
  X(Init, 2000)                                      \
  X(LaunchKernel, 4000)                              \
  X(LaunchKernelEx, 11060)                           \
  X(MemAlloc, 3020)                                  \
  X(MemFree, 3020)                                   \
  X(MemFreeHost, 2000)                               \
  X(MemGetInfo, 3020)                                \
  X(MemHostAlloc, 2020)                              \
  X(MemcpyAsync, 4000)                               \
  X(MemsetD32Async, 3020)                            \
  X(ModuleGetFunction, 2000)                         \
  X(ModuleGetGlobal, 3020)                           \
  X(ModuleLoadDataEx, 2010)                          \
  X(ModuleUnload, 2000)                              \
  X(OccupancyMaxActiveBlocksPerMultiprocessor, 6050) \
  X(OccupancyMaxActiveClusters, 11070)               \
  X(PointerGetAttributes, 7000)                      \
  X(StreamCreateWithPriority, 5050)                  \
  X(StreamDestroy, 4000)                             \
  X(StreamGetCtx, 9020)                              \
  X(StreamGetId, 12000)                              \
  X(StreamQuery, 2000)                               \
  X(StreamSynchronize, 2000)                         \
  X(StreamWaitEvent, 3020)                           \
  X(TensorMapEncodeTiled, 12000)                     \
  X(ThreadExchangeStreamCaptureMode, 10010)

struct Driver {
#define JX_DECLARE(name, version) PFN_cu##name##_v##version name = nullptr;
  JX_DRIVER_FUNCTIONS(JX_DECLARE)
#undef JX_DECLARE
};

// Opens and initialises the driver on first use. Throws NoDeviceError if that fails, or in a child
// forked after that.
const Driver& driver();

// Whether anything in this process has initialised the driver. Does not do so itself.
bool driver_is_started();

// The newest CUDA release that the driver supports, as in "13.0".
std::string driver_version();

// The result's constant and the driver's words for it.
std::string describe(CUresult result);

[[noreturn]] void throw_cuda_error(CUresult result, std::string_view action);

// `action` completes "... failed", as in "creating a stream".
inline void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS) [[unlikely]]
    throw_cuda_error(result, action);
}

void warn(const std::exception& error) noexcept;

// For destructors: reports a failure instead of throwing it.
template <typename Action>
void or_warn(Action&& action) noexcept {
  try {
    action();
  } catch (const std::exception& error) {
    warn(error);
  }
}

// Releases a resource, unless the process is exiting or is a forked child.
template <typename Action>
void clean_up(Action&& action) noexcept {
  if (may_clean_up()) or_warn(action);
}

}  // namespace jx
