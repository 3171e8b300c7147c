PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP_FLAGS ?= --quiet

NATIVE = dhaa_jax/engines/native/src
ORACLES = build/oracles
ESTIMATE = build/estimate
CONDA ?= micromamba

# The tests start many processes, and each would otherwise compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow test-pretrained test-oracles test-browser lint accelerator-check
.PHONY: compile-for-h100

install: $(VENV)/installed

$(VENV)/installed: setup.cfg setup.py pyproject.toml $(wildcard $(NATIVE)/*)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(PIP_FLAGS) --editable '.[dev]'
	@$(BIN)/python -c 'import _dhaa_native' 2> /dev/null || \
		echo "The native engine is not built. To see why: $(BIN)/pip install -v --editable ."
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

# Compiles for H100s, without one. XLA's GPU compiler takes 5 GB and Python 3.12, so it has an
# environment of its own.
compile-for-h100: $(ESTIMATE)/installed
	$(ESTIMATE)/bin/python -m dhaa_jax bench train --config base --compile-for h100:8
	$(ESTIMATE)/bin/python -m dhaa_jax bench layer --compile-for h100:1 \
		--width 1024 --heads 16 --length 128 --batch 1024 --dtype bfloat16

$(ESTIMATE)/installed: setup.cfg
	python3.12 -m venv $(ESTIMATE)
	$(ESTIMATE)/bin/pip install $(PIP_FLAGS) '.[estimate]'
	touch $@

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

# The server's page. It needs `chromium` and `nginx`.
test-browser: install
	$(BIN)/pip install $(PIP_FLAGS) playwright
	$(BIN)/pytest -q -m browser tests/server

# Translating may use no name that a system lacks. Leaving out other packages keeps this quick.
PLATFORM_CHECK = --no-site-packages --no-warn-unused-ignores --follow-imports silent \
	--cache-dir /dev/null --disable-error-code call-arg --disable-error-code arg-type \
	$(addprefix dhaa_jax/,cli server storage text translation processes.py runtime.py)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 $(PLATFORM_CHECK)
	$(BIN)/mypy --platform darwin $(PLATFORM_CHECK)
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)/*

include tests/native.mk
