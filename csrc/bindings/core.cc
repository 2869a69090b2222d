#include "bindings/bindings.h"

NB_MODULE(_core, module) {
  module.doc() = "The native core of jaxcuda_ext. Private.";
  jx::translate_errors();
  jx::bind_handlers(module);
  jx::bind_devices(module);
  jx::bind_modules(module);
}
