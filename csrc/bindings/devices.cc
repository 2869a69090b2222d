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
      nb::arg("ordinal"), nb::call_guard<nb::gil_scoped_release>());

  module.def(
      "max_shared_bytes",
      [](int ordinal) {
        return device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
      },
      nb::arg("ordinal"), nb::call_guard<nb::gil_scoped_release>(),
      "The most shared memory that one block can opt in to.");
}

}  // namespace jx
