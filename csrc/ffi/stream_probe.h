// A custom call whose uint32[2] result is the stream it ran on: XLA's compute stream.
#pragma once

#include "xla/ffi/api/c_api.h"

namespace jx {

XLA_FFI_Handler* stream_probe_handler();

}  // namespace jx
