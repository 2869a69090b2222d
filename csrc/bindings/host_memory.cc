// The native base of PinnedBuffer, which gives it the buffer protocol.
#include <nanobind/stl/optional.h>

#include "bindings/buffers.h"
#include "bindings/streams.h"

namespace jx {
namespace {

using namespace nb::literals;

int get_buffer(PyObject* object, Py_buffer* view, int flags) {
  view->obj = nullptr;
  try {
    // Through Python, so that a failure arrives as this package's exception.
    nb::handle(object).attr("_before_view")();
    auto& self = nb::cast<HostMemory&>(nb::handle(object));
    const auto bytes = static_cast<Py_ssize_t>(self.bytes());
    if (PyBuffer_FillInfo(view, object, self.block()->address(), bytes, 0, flags) != 0) return -1;
    ++self.views;
    return 0;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_BufferError, error.what());
  }
  return -1;
}

void release_buffer(PyObject* object, Py_buffer*) { --nb::inst_ptr<HostMemory>(object)->views; }

PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                       {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
                       {0, nullptr}};

}  // namespace

void bind_host_memory(nb::module_& module) {
  nb::class_<HostMemory>(module, "HostMemory", nb::type_slots(slots))
      .def(
          "__init__",
          [](HostMemory* self, size_t bytes, bool write_combined, bool mapped, int ordinal) {
            const unsigned flags = (write_combined ? CU_MEMHOSTALLOC_WRITECOMBINED : 0u) |
                                   (mapped ? CU_MEMHOSTALLOC_DEVICEMAP : 0u);
            new (self) HostMemory(Pool::pinned().allocate_pinned(bytes, flags, ordinal), bytes);
          },
          "nbytes"_a, "write_combined"_a, "mapped"_a, "ordinal"_a)
      .def_prop_ro("nbytes", &HostMemory::bytes, "The size that was asked for, in bytes.")
      .def_prop_ro("handle", &HostMemory::address,
                   "The address, on the host and on every GPU. Raises `ClosedError` once closed.")
      .def_prop_ro("closed", &HostMemory::closed, "Whether `close()` has been called.")
      .def("_before_view", [](HostMemory& self) { self.block()->synchronize(); });

  module.def("synchronize", [](HostMemory& memory) { memory.block()->synchronize(); });
  module.def("view_count", [](HostMemory& memory) { return memory.views; });
  module.def("release", [](HostMemory& memory) { memory.close(); });
  module.def(
      "share_with",
      [](HostMemory& memory, StreamRef& with) { memory.block()->share_with(with.stream); },
      "The memory is not reused until the work on this stream, up to its release, has ended.");
  module.def("share_with_consumers", [](HostMemory& memory, int ordinal) {
    share_with_consumers(*memory.block(), ordinal);
  });
  module.def(
      "follow",
      [](HostMemory& memory, StreamRef& on) {
        if (const Fence pending = memory.block()->fence()) on.stream->wait(*pending);
      },
      "Orders the stream after the memory's last use.");
  module.def(
      "set_fence", [](HostMemory& memory, EventRef& end) { memory.block()->set_fence(end.event); },
      "Marks the end of the memory's last use.");
}

}  // namespace jx
