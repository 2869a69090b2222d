// Lets any thread see Ctrl-C. The handler that was installed still gets the signal.
#include <signal.h>

#include <atomic>

#include "bindings/bindings.h"

namespace jx {
namespace {

std::atomic<unsigned> interrupts{0};
struct sigaction previous{};
int watches = 0;  // guarded by the GIL

void on_interrupt(int signal, siginfo_t* info, void* context) {
  ++interrupts;
  if (previous.sa_flags & SA_SIGINFO) {
    previous.sa_sigaction(signal, info, context);
  } else {
    previous.sa_handler(signal);
  }
}

struct InterruptWatch {
  unsigned seen = 0;

  InterruptWatch& enter() {
    seen = interrupts;
    struct sigaction action{};
    if (watches++ > 0 || sigaction(SIGINT, nullptr, &action) != 0) return *this;
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return *this;
    if (action.sa_sigaction == on_interrupt) return *this;
    previous = action;
    action.sa_sigaction = on_interrupt;
    action.sa_flags |= SA_SIGINFO;
    sigaction(SIGINT, &action, nullptr);
    return *this;
  }

  void exit(nb::args) {
    struct sigaction action{};
    if (--watches > 0 || sigaction(SIGINT, nullptr, &action) != 0) return;
    if (action.sa_sigaction == on_interrupt) sigaction(SIGINT, &previous, nullptr);
  }

  void check() const {
    if (interrupts == seen) return;
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    throw nb::python_error();
  }
};

}  // namespace

void bind_interrupts(nb::module_& module) {
  nb::class_<InterruptWatch>(module, "InterruptWatch")
      .def(nb::init<>())
      .def("__enter__", &InterruptWatch::enter, nb::rv_policy::none)
      .def("__exit__", &InterruptWatch::exit)
      .def("check", &InterruptWatch::check,
           "Raises KeyboardInterrupt after a Ctrl-C in the block.");
}

}  // namespace jx
