#include "bindings/bindings.h"

NB_MODULE(_core, module) {
  module.doc() = "The native core of jaxcuda_ext. Private.";
  jx::translate_errors();
  jx::bind_handlers(module);
  jx::bind_devices(module);
  jx::bind_process(module);
  jx::bind_interrupts(module);
  jx::bind_modules(module);
  jx::bind_streams(module);
  jx::bind_buffers(module);
  jx::bind_host_memory(module);
  jx::bind_pools(module);
  jx::bind_copies(module);
  jx::bind_dlpack(module);
  jx::bind_loaded_kernels(module);
}
