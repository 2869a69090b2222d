// DLPack's unversioned capsules, the form that every producer and consumer speaks.
#include <nanobind/ndarray.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/buffers.h"

namespace jx {
namespace {

constexpr char kCapsuleName[] = "dltensor";

struct ManagedTensor {
  nb::dlpack::dltensor tensor;
  void* manager;
  void (*deleter)(ManagedTensor*);
};

// Holds no Python object, so a consumer may release it from any thread.
struct Export {
  ManagedTensor managed;
  BlockPtr block;
  std::vector<int64_t> shape;
};

void destroy_unless_consumed(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, kCapsuleName)) return;
  auto* managed = static_cast<ManagedTensor*>(PyCapsule_GetPointer(capsule, kCapsuleName));
  managed->deleter(managed);
}

auto read_capsule(const nb::capsule& capsule) {
  auto* managed = static_cast<ManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  if (managed == nullptr) throw nb::python_error();
  const nb::dlpack::dltensor& tensor = managed->tensor;
  const std::vector<int64_t> shape(tensor.shape, tensor.shape + tensor.ndim);
  const std::vector<int64_t> strides(tensor.strides,
                                     tensor.strides + (tensor.strides ? tensor.ndim : 0));
  return std::tuple(reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset, shape, strides,
                    tensor.dtype.code, tensor.dtype.bits * tensor.dtype.lanes);
}

}  // namespace

nb::capsule export_dlpack(const BlockPtr& block, const std::vector<int64_t>& shape, uint8_t code,
                          uint8_t bits, nb::handle stream) {
  const int ordinal = block->home()->ordinal();
  // None means the null stream, and -1 that the consumer wants no ordering.
  if (const intptr_t handle = stream.is_none() ? 0 : nb::cast<intptr_t>(stream); handle != -1) {
    const StreamPtr last = block->last_stream();
    if (reinterpret_cast<CUstream>(handle) == CU_STREAM_PER_THREAD) {
      last->synchronize();
    } else {
      Stream(reinterpret_cast<CUstream>(handle), ordinal).wait(*last);
    }
  }

  auto exported = std::make_unique<Export>(Export{{}, block, shape});
  nb::dlpack::dltensor& tensor = exported->managed.tensor;
  tensor.data = block->address();
  tensor.device = {nb::device::cuda::value, ordinal};
  tensor.ndim = static_cast<int32_t>(shape.size());
  tensor.dtype = {code, bits, 1};
  tensor.shape = exported->shape.data();
  exported->managed.manager = exported.get();
  exported->managed.deleter = [](ManagedTensor* managed) {
    delete static_cast<Export*>(managed->manager);
  };
  PyObject* capsule = PyCapsule_New(&exported->managed, kCapsuleName, destroy_unless_consumed);
  if (capsule == nullptr) throw nb::python_error();
  exported.release();
  return nb::steal<nb::capsule>(capsule);
}

void bind_dlpack(nb::module_& module) {
  module.def("read_capsule", &read_capsule,
             "Address, shape, strides in elements (empty if row-major), type code and bits. The "
             "capsule is not consumed: it keeps the memory for as long as it lives.");
}

}  // namespace jx
