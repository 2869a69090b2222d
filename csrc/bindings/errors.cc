#include "driver/errors.h"

#include <cstring>

#include "bindings/bindings.h"

namespace jx {
namespace {

template <typename... Details>
void raise(const char* class_name, const std::exception& error, Details... details) {
  // A driver's log may quote bytes that are not UTF-8.
  const char* what = error.what();
  nb::object message =
      nb::steal(PyUnicode_DecodeUTF8(what, static_cast<Py_ssize_t>(std::strlen(what)), "replace"));
  nb::object type = nb::module_::import_("jaxcuda_ext._errors").attr(class_name);
  PyErr_SetObject(type.ptr(), type(message, details...).ptr());
}

}  // namespace

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const CudaError& error) {
      raise("CudaError", error, error.code(), error.name().c_str());
    } catch (const NoDeviceError& error) {
      raise("NoDeviceError", error);
    } catch (const OutOfMemoryError& error) {
      raise("OutOfMemoryError", error);
    } catch (const ClosedError& error) {
      raise("ClosedError", error);
    } catch (const ArgumentError& error) {
      raise("ArgumentError", error);
    } catch (const ImageError& error) {
      raise("CompileError", error);
    } catch (const LaunchError& error) {
      raise("LaunchError", error);
    }
  });
}

}  // namespace jx
