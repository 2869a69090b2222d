#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "bindings/bindings.h"
#include "driver/context.h"
#include "runtime/launch.h"
#include "runtime/program.h"

namespace jx {

void bind_modules(nb::module_& module) {
  module.def(
      "preload",
      [](const nb::bytes& cubin, std::string ptx, const std::string& symbol, int ordinal) {
        Image image{std::string(cubin.c_str(), cubin.size()), std::move(ptx)};
        Blocking release;
        Module& loaded = Program::of(std::move(image)).shared_module(primary_context(ordinal));
        CUfunction function = loaded.function(symbol, 0);
        return std::pair(loaded.attribute(function, CU_FUNC_ATTRIBUTE_NUM_REGS),
                         loaded.attribute(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
      },
      nb::arg("cubin"), nb::arg("ptx"), nb::arg("symbol"), nb::arg("ordinal"),
      "Loads a kernel ahead of its calls. Returns its registers and static shared bytes.");

  module.def(
      "resident_blocks",
      [](const nb::bytes& cubin, std::string ptx, const std::string& symbol, int ordinal,
         int threads, uint32_t shared_bytes) {
        Image image{std::string(cubin.c_str(), cubin.size()), std::move(ptx)};
        Blocking release;
        ScopedContext scope(primary_context(ordinal));
        Module& loaded = Program::of(std::move(image)).shared_module(primary_context(ordinal));
        return resident_blocks(loaded.function(symbol, shared_bytes), threads, shared_bytes);
      },
      "How many such blocks the GPU runs at once.");

  module.def("module_load_count", &Module::load_count, "How many modules this process has loaded.");
}

}  // namespace jx
