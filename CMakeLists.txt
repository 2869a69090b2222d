cmake_minimum_required(VERSION 3.24)
project(jaxcuda_ext LANGUAGES CXX)

option(JAXCUDA_EXT_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Most of the build is reading headers, so each library is compiled as one file.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})

# Headers come from wheels, so look wherever the building Python looks for packages.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import sys; print(';'.join(filter(None, sys.path)), end='')"
  OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
find_path(cuda_headers cudaTypedefs.h REQUIRED NO_CACHE
  HINTS ${python_path} ENV CUDA_HOME PATHS /usr/local/cuda
  PATH_SUFFIXES nvidia/cu13/include nvidia/cuda_runtime/include include)
find_path(xla_headers xla/ffi/api/ffi.h REQUIRED NO_CACHE
  HINTS ${python_path} PATH_SUFFIXES jaxlib/include)
find_package(nanobind CONFIG REQUIRED HINTS ${python_path} PATH_SUFFIXES nanobind/cmake)

set(warnings -Wall -Wextra -Wshadow -Wconversion $<$<BOOL:${JAXCUDA_EXT_WERROR}>:-Werror>)

file(GLOB runtime_sources CONFIGURE_DEPENDS csrc/driver/*.cc csrc/runtime/*.cc)
add_library(runtime STATIC ${runtime_sources})
target_include_directories(runtime PUBLIC csrc)
target_include_directories(runtime SYSTEM PUBLIC ${cuda_headers})
target_link_libraries(runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(runtime PRIVATE ${warnings})

file(GLOB module_sources CONFIGURE_DEPENDS csrc/ffi/*.cc csrc/bindings/*.cc)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${module_sources})
target_include_directories(_core SYSTEM PRIVATE ${xla_headers})
target_link_libraries(_core PRIVATE runtime)
target_compile_options(_core PRIVATE ${warnings})

install(TARGETS _core LIBRARY DESTINATION jaxcuda_ext)
