#include <nanobind/stl/pair.h>

#include "bindings/bindings.h"
#include "driver/context.h"

namespace jx {

void bind_devices(nb::module_& module) {
  module.def(
      "compute_capability",
      [](int ordinal) {
        return std::pair(device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                         device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
      },
      nb::arg("ordinal"), nb::call_guard<Blocking>());

  module.def(
      "memory_info",
      [](int ordinal) {
        ScopedContext scope(primary_context(ordinal));
        size_t free = 0, total = 0;
        check(driver().MemGetInfo(&free, &total), "reading the GPU's free memory");
        return std::pair(free, total);
      },
      nb::arg("ordinal"), nb::call_guard<Blocking>(), "Free and total bytes.");

  module.def(
      "device_attribute",
      [](int ordinal, int attribute) {
        return device_attribute(ordinal, static_cast<CUdevice_attribute>(attribute));
      },
      nb::arg("ordinal"), nb::arg("attribute"), "Takes the number of a CUdevice_attribute.");

  module.def(
      "max_shared_bytes",
      [](int ordinal) {
        return device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
      },
      nb::arg("ordinal"), nb::call_guard<Blocking>(),
      "The most shared memory that one block can opt in to.");
}

}  // namespace jx
