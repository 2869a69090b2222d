# Every target sets up what it needs, so each works in a fresh clone.
#
#   make demo          run examples/quickstart.py
#   make test          run all but the slow tests, and some again on stand-ins for the driver;
#                      or run pytest PYTEST_ARGS
#   make test-slow     run the tests marked slow
#   make test-install  install the wheels, the sdist and a git URL elsewhere, and try each
#   make sanitize      run the C++ runtime under the address, behaviour and thread sanitizers
#   make bench         run every benchmark, nearly all on a GPU, and redraw the figures in the docs
#   make lint          ruff, mypy, import-linter and clang-format
#   make docs          build the manual and the reference into build/site
#   make wheel         build an sdist and manylinux wheels into dist; needs Python 3.11 and a newer
#   make stub          regenerate the type stub of the C++ core; use Python 3.11
#
# JAX=0.10.2 pins jax. EXTRA=cuda13, cuda12 or compiler overrides the choice made from the driver.

PYTHON ?= python3
VENV ?= .venv
JAX ?=
PYTEST_ARGS ?=
DIST ?= dist
STUB ?= src/jaxcuda_ext/_core.pyi
ifndef EXTRA
EXTRA := $(shell scripts/choose_extra.sh)
endif

# Pinned, because their output changes between releases.
TOOLS := ruff==0.17.8 mypy==2.5.0 clang-format==23.1.5 nanobind==3.1.0 import-linter==2.18

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PINS := $(if $(JAX),jax==$(JAX) jaxlib==$(JAX))
REQUIREMENTS := '.[$(EXTRA),test]' $(PINS)
SOURCES := pyproject.toml CMakeLists.txt \
	$(sort $(shell find csrc src -type f -not -path '*/__pycache__/*'))
CXX_FILES := $(filter %.h %.hpp %.cc %.cpp %.cu %.cuh,$(shell find csrc src tests -type f))

# The tests of one file share what they compile.
export PYTEST_ADDOPTS ?= -n auto --maxprocesses 16 --dist loadfile

ifeq ($(EXTRA),compiler)
export JAX_PLATFORMS := cpu
TEST_SET_UP := $(VENV)/.xla-gpu-compiler
endif

.PHONY: demo test test-slow test-install bench sanitize lint docs wheel stub FORCE
.DELETE_ON_ERROR:

demo: $(VENV)/.project
	$(BIN)/python examples/quickstart.py

test: $(VENV)/.project $(TEST_SET_UP)
ifneq ($(PYTEST_ARGS),)
	$(BIN)/python -m pytest $(PYTEST_ARGS)
else
	$(BIN)/python -m pytest -m 'not slow'
	$(BIN)/python -m pytest tests/runtime --stand-in
	PYTHONPATH=tests $(BIN)/python -m xla_driver tests/graphs
	PYTHONPATH=tests JAXCUDA_EXT_RECORD=0 $(BIN)/python -m xla_driver tests/graphs
endif

test-slow: $(VENV)/.project $(TEST_SET_UP)
	$(BIN)/python -m pytest -m slow

test-install: wheel
	scripts/try_installs.sh $(DIST)

wheel: | $(BIN)/pip
	$(INSTALL) 'pip>=23' 'build>=1.4' auditwheel abi3audit patchelf
	rm -f $(DIST)/jaxcuda_ext-*
	PATH="$(abspath $(BIN)):$$PATH" scripts/build_wheels.sh $(abspath $(DIST))

bench: $(VENV)/.project
	$(INSTALL) matplotlib
	$(BIN)/python -m benchmarks

sanitize: $(VENV)/.project
	PYTHONPATH=tests $(BIN)/python tests/native/sanitize.py

lint: $(VENV)/.project $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@echo $(BIN)/clang-format --dry-run --Werror on $(words $(CXX_FILES)) files
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

stub: $(VENV)/.project $(VENV)/.tools
	$(BIN)/python -m nanobind.stubgen -m jaxcuda_ext._core -o $(STUB)
	$(BIN)/ruff format --quiet --config pyproject.toml $(STUB)

docs: $(VENV)/.project
	$(INSTALL) 'sphinx>=9,<10' 'myst-parser>=5,<6' 'furo>=2025.12.19'
	rm -rf build/site build/doctrees
	$(BIN)/python -m sphinx --quiet --fail-on-warning -c docs/site -d build/doctrees . build/site
	cp build/site/README.html build/site/index.html

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "$(PYTHON) is not Python 3.11 or newer. Name one: make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

# Rewritten only when it would change. It catches what file times miss: deletions and settings.
$(VENV)/.inputs: FORCE | $(BIN)/pip
	@echo $(REQUIREMENTS) $(SOURCES) "$$SKBUILD_CMAKE_DEFINE" > $@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

$(VENV)/.project: $(VENV)/.inputs $(SOURCES)
	$(INSTALL) $(REQUIREMENTS)
	@touch $@

# XLA can compile for a GPU that is not there, given its plugin and nvcc. Naming the other CUDA
# wheels too lets pip settle on one release that has them all. A new jax may be published before its
# plugin, and pip then steps back to the newest jax that has one.
$(VENV)/.xla-gpu-compiler: $(VENV)/.project
	$(INSTALL) 'jax[cuda13-local]' $(PINS) \
		'cuda-toolkit[nvcc,nvvm,nvrtc,nvjitlink,cudart,cccl,crt]>=13.0,<14'
	@touch $@

$(VENV)/.tools: Makefile | $(VENV)/.project
	$(INSTALL) $(TOOLS)
	@touch $@
