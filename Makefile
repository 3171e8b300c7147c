PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP_FLAGS ?= --quiet

NATIVE = dhaa_jax/engines/native/src
SANITIZED = build/sanitized
ORACLES = build/oracles
CONDA ?= micromamba
CXXFLAGS = -std=c++17 -ffp-contract=off -Wall -Wextra -Wshadow -Wpedantic -Werror \
	$(subst -I,-isystem ,$(shell $(BIN)/python -m pybind11 --includes))
SANITIZE = -g1 -fPIC -fvisibility=hidden -D_GLIBCXX_ASSERTIONS \
	-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all

# The tests start many processes, and each would otherwise compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow test-pretrained test-oracles test-browser lint sanitize accelerator-check

install: $(VENV)/installed

$(VENV)/installed: setup.cfg setup.py pyproject.toml $(wildcard $(NATIVE)/*)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(PIP_FLAGS) --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/dhaa train --out runs/demo
	$(BIN)/dhaa eval runs/demo
	echo "The white cats do not see this red apple." | $(BIN)/dhaa translate runs/demo

test: install
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow and not pretrained and not oracle and not browser"

test-slow: install
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

# Imported models against transformers. It and PyTorch are installed for these tests alone.
test-pretrained: install
	$(BIN)/pip install $(PIP_FLAGS) torch==2.13.0 'transformers>=5'
	$(BIN)/pytest -q -n 2 --dist worksteal -m pretrained tests/pretrained

# Tests and timings on one GPU. It installs nothing, so that it can run with no network.
accelerator-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.accelerator

# Imported Firefox models against Marian and Bergamot, Firefox's engine, which needs Python 3.10.
test-oracles: install $(ORACLES)/installed
	DHAA_ORACLE_PYTHON=$(ORACLES)/bin/python \
		$(BIN)/pytest -q -n 2 --dist loadgroup -m oracle tests/oracles

# Only their compiled modules are loaded, so their dependencies are left out.
$(ORACLES)/installed:
	$(CONDA) create --quiet --yes --prefix $(abspath $(ORACLES)) --override-channels \
		--channel conda-forge python=3.10 pip
	$(ORACLES)/bin/python -m pip install $(PIP_FLAGS) --no-deps pymarian==1.12.42 bergamot==0.4.5
	touch $@

# The server's page. It needs `chromium` on the PATH.
test-browser: install
	$(BIN)/pip install $(PIP_FLAGS) playwright
	$(BIN)/pytest -q -m browser tests/server

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)/*

# The native engine's tests under AddressSanitizer and UBSan. A compiler's warning fails it too.
# Python itself is not instrumented and never frees all its memory, so leaks are not reported.
sanitize: $(SANITIZED)/_dhaa_native.so
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 $(BIN)/pytest -q --capture=sys -o "pythonpath=$(SANITIZED) ." \
		tests/engines/test_native.py tests/engines/test_conformance.py -k "not jax and not flax" -m "not slow"

$(SANITIZED)/_dhaa_native.so: $(patsubst $(NATIVE)/%.cpp,$(SANITIZED)/%.o,$(wildcard $(NATIVE)/*.cpp))
	$(CXX) $(SANITIZE) -shared $^ -o $@

# The bindings do no arithmetic, and optimising them would take most of the build's time.
$(SANITIZED)/%.o: $(NATIVE)/%.cpp $(wildcard $(NATIVE)/*.h) Makefile | install
	@mkdir -p $(SANITIZED)
	$(CXX) $(CXXFLAGS) $(SANITIZE) $(if $(filter module,$*),-O0,-O1) -c $< -o $@
