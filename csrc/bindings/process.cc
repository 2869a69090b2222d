#include "driver/process.h"

#include <cxxabi.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <unistd.h>

#include "bindings/bindings.h"
#include "driver/api.h"
#include "runtime/live.h"

namespace jx {
namespace {

// PyGILState_Check always says yes once the process has made a subinterpreter.
bool holds_gil() {
#if PY_VERSION_HEX >= 0x030C0000
  // The stable ABI's way to ask: it is null unless this thread is running Python.
  return PyThreadState_GetDict() != nullptr;
#else
  // Before 3.12 this is the state of whichever thread has the GIL.
  const PyThreadState* running = _PyThreadState_UncheckedGet();
  return running != nullptr && running == PyGILState_GetThisThreadState();
#endif
}

void* release_gil() { return Py_IsInitialized() && holds_gil() ? PyEval_SaveThread() : nullptr; }

void acquire_gil(void* state) {
  try {
    PyEval_RestoreThread(static_cast<PyThreadState*>(state));
  } catch (abi::__forced_unwind&) {
    // Python ends a daemon thread here while it exits. Unwinding a destructor would abort.
    for (;;) pause();
  }
}

}  // namespace

void bind_process(nb::module_& module) {
  Blocking::set_hooks(release_gil, acquire_gil);
  // Users may exit with live objects.
  nb::set_leak_warnings(false);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(&begin_exit));

  module.def(
      "open_driver", [] { driver(); }, "Raises NoDeviceError unless this process can use CUDA.");

  module.def(
      "live_handles",
      [] {
        return std::map<std::string, int64_t>{{"streams", live.streams},
                                              {"events", live.events},
                                              {"modules", live.modules},
                                              {"allocations", live.allocations}};
      },
      "How many of each driver resource this library holds.");
}

}  // namespace jx
