// One binder per topic; core.cc calls them.
#pragma once

#include <nanobind/nanobind.h>

namespace jx {

namespace nb = nanobind;

void translate_errors();
void bind_handlers(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_process(nb::module_& module);
void bind_interrupts(nb::module_& module);
void bind_modules(nb::module_& module);
void bind_streams(nb::module_& module);
void bind_buffers(nb::module_& module);
void bind_host_memory(nb::module_& module);
void bind_pools(nb::module_& module);
void bind_copies(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_loaded_kernels(nb::module_& module);

}  // namespace jx
