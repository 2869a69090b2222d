#include "bindings/buffers.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "bindings/streams.h"

namespace jx {
namespace {

using namespace nb::literals;

constexpr int kDlpackCuda = 2;
constexpr uint8_t kDlpackUnsigned = 1;

constexpr char kDeviceBufferDoc[] = R"(
Raw GPU memory, from `device_pool().allocate(nbytes)`. It has no constructor of its own.

Any pointer parameter of `LoadedKernel.launch` takes one, and `PinnedBuffer` copies to and from
it. Other libraries see it as an array of `uint8`, through DLPack or `__cuda_array_interface__`.
The memory goes back to the pool on `close()`, at the end of a `with` block, or when the buffer
is dropped.

Raises:
    ClosedError: The memory is used after `close()`.
    BufferError: A DLPack consumer asks for a copy, or for another device.

Example:
    This needs a GPU.

    >>> with jx.device_pool().allocate(4) as buffer:
    ...     source = jx.PinnedBuffer.from_bytes(b"CUDA").copy_to(buffer)
    ...     jx.PinnedBuffer(4).copy_from(buffer).read()
    b'CUDA'
)";

std::map<int, std::vector<StreamPtr>>& consumer_streams() {
  static auto* streams = new std::map<int, std::vector<StreamPtr>>;
  return *streams;
}

std::pair<int, int> dlpack_device(const DeviceBuffer& buffer) {
  return {kDlpackCuda, buffer.block()->home()->ordinal()};
}

nb::capsule dlpack(DeviceBuffer& self, nb::handle stream, nb::handle, nb::handle device,
                   nb::handle copy) {
  const bool moves = !device.is_none() && !device.equal(nb::cast(dlpack_device(self)));
  if (moves || copy.is(nb::handle(Py_True))) {
    throw nb::buffer_error("a DeviceBuffer is only exported in place, with no copy.");
  }
  const BlockPtr block = self.block();
  share_with_consumers(*block, block->home()->ordinal());
  return export_dlpack(block, {static_cast<int64_t>(self.bytes())}, kDlpackUnsigned, 8, stream);
}

nb::typed<nb::dict, nb::str, nb::any> array_interface(DeviceBuffer& self) {
  const BlockPtr block = self.block();
  share_with_consumers(*block, block->home()->ordinal());
  const auto stream = reinterpret_cast<uintptr_t>(block->last_stream()->handle());
  nb::typed<nb::dict, nb::str, nb::any> interface;
  interface["version"] = 3;
  interface["shape"] = nb::make_tuple(self.bytes());
  interface["typestr"] = "|u1";
  interface["strides"] = nb::none();
  interface["data"] = nb::make_tuple(self.address(), false);
  interface["stream"] = stream == 0 ? 1 : stream;
  return interface;
}

}  // namespace

void share_with_consumers(Block& block, int ordinal) {
  for (const StreamPtr& stream : consumer_streams()[ordinal]) block.share_with(stream);
}

void bind_buffers(nb::module_& module) {
  module.def(
      "set_consumer_streams",
      [](int ordinal, const std::vector<StreamRef>& refs) {
        std::vector<StreamPtr>& streams = consumer_streams()[ordinal];
        if (!streams.empty()) return;  // another thread was first, and one may be reading them
        for (const StreamRef& ref : refs) streams.push_back(ref.stream);
      },
      "Exported memory is not reused until the work queued on these streams has ended.");

  nb::class_<DeviceBuffer>(module, "DeviceBuffer", nb::is_weak_referenceable(), kDeviceBufferDoc)
      .def_prop_ro("nbytes", &DeviceBuffer::bytes, "The size that was asked for, in bytes.")
      .def_prop_ro("handle", &DeviceBuffer::address,
                   "The device address. Raises `ClosedError` once closed.")
      .def_prop_ro("closed", &DeviceBuffer::closed, "Whether `close()` has been called.")
      .def("close", &DeviceBuffer::close,
           "Gives the memory back, once queued work and DLPack consumers are done with it.")
      .def(
          "__enter__", [](DeviceBuffer& self) -> DeviceBuffer& { return self; },
          nb::rv_policy::none)
      .def("__exit__", [](DeviceBuffer& self, nb::args) { self.close(); })
      .def("__repr__",
           [](DeviceBuffer& self) {
             const std::string where =
                 self.closed() ? "closed" : "cuda:" + std::to_string(dlpack_device(self).second);
             return "<DeviceBuffer " + std::to_string(self.bytes()) + " bytes, " + where + ">";
           })
      .def("__dlpack_device__", &dlpack_device)
      .def("__dlpack__", &dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def_prop_ro("__cuda_array_interface__", &array_interface);

  module.def(
      "use_on",
      [](DeviceBuffer& buffer, StreamRef& on) {
        BlockPtr block = buffer.block();
        block->use_on(on.stream);
        return DeviceBuffer(std::move(block), buffer.bytes());
      },
      "Orders the stream after the buffer's last use. Returns a second hold on the memory.");

  module.def(
      "export_array",
      [](DeviceBuffer& buffer, const std::vector<int64_t>& shape, uint8_t code, uint8_t bits,
         nb::handle stream) {
        const BlockPtr block = buffer.block();
        share_with_consumers(*block, block->home()->ordinal());
        return export_dlpack(block, shape, code, bits, stream);
      },
      "buffer"_a, "shape"_a, "code"_a, "bits"_a, "stream"_a.none(),
      "A DLPack capsule of a typed array.");
}

}  // namespace jx
