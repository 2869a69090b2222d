// One binder per topic; core.cc calls them.
#pragma once

#include <nanobind/nanobind.h>

namespace jx {

namespace nb = nanobind;

void translate_errors();
void bind_handlers(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_modules(nb::module_& module);

}  // namespace jx
