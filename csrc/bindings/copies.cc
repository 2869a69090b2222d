#include "runtime/copies.h"

#include <nanobind/stl/optional.h>

#include "bindings/bindings.h"
#include "bindings/streams.h"

namespace jx {
namespace {

template <auto copy>
void copy_between(uintptr_t to, uintptr_t from, size_t bytes, StreamRef& on) {
  copy(reinterpret_cast<char*>(to), reinterpret_cast<const char*>(from), bytes, *on.stream);
}

}  // namespace

void bind_copies(nb::module_& module) {
  using namespace nb::literals;
  module.def("copy_async", &copy_between<copy_async>, "to"_a, "source"_a, "nbytes"_a, "stream"_a);
  module.def("upload", &copy_between<upload>, "to"_a, "source"_a, "nbytes"_a, "stream"_a);
  module.def("download", &copy_between<download>, "to"_a, "source"_a, "nbytes"_a, "stream"_a);
  module.def("device_holding",
             [](uintptr_t address) { return device_holding(reinterpret_cast<void*>(address)); });
}

}  // namespace jx
