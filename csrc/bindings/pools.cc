#include "bindings/buffers.h"
#include "bindings/streams.h"

namespace jx {

void bind_pools(nb::module_& module) {
  using Statistics = Pool::Statistics;
  nb::class_<Statistics>(module, "PoolStatistics")
      .def_ro("used_bytes", &Statistics::used_bytes)
      .def_ro("free_bytes", &Statistics::free_bytes)
      .def_ro("free_blocks", &Statistics::free_blocks)
      .def_ro("peak_bytes", &Statistics::peak_bytes)
      .def_ro("limit", &Statistics::limit)
      .def_ro("cache_limit", &Statistics::cache_limit)
      .def_ro("enabled", &Statistics::enabled);

  module.attr("NO_LIMIT") = Pool::kNoLimit;

  nb::class_<Pool>(module, "Pool", nb::never_destruct())
      .def_static("device", &Pool::device, nb::rv_policy::reference)
      .def_static("pinned", &Pool::pinned, nb::rv_policy::reference)
      .def("allocate",
           [](Pool& self, size_t bytes, StreamRef& on) {
             return DeviceBuffer(self.allocate_device(bytes, on.stream), bytes);
           })
      .def(
          "free_all_blocks",
          [](Pool& self, StreamRef* on) { self.free_all_blocks(on ? on->stream.get() : nullptr); },
          nb::arg("stream").none())
      .def("statistics", &Pool::statistics)
      .def("set_enabled", &Pool::set_enabled)
      .def("set_limit", &Pool::set_limit)
      .def("set_cache_limit", &Pool::set_cache_limit)
      .def("reset_peak", &Pool::reset_peak);
}

}  // namespace jx
