# Other builds of the native engine: with sanitizers, for ARM, and for macOS and Windows. A
# compiler's warning fails each of them. The Makefile includes this file.

.PHONY: sanitize sanitize-memory sanitize-threads test-arm test-old-x86 arm-instructions cross-compile

BUILD = build
UNITS = $(basename $(notdir $(wildcard $(NATIVE)/*.cpp)))
OBJECT_INPUTS = $(wildcard $(NATIVE)/*.h) tests/native.mk
objects = $(UNITS:%=$(BUILD)/$(1)/%.o)

WARNINGS = -Wall -Wextra -Wshadow -Wpedantic -Werror
ARITHMETIC = -ffp-contract=off -fno-math-errno -fno-trapping-math
PYTHON_VERSION = $(shell $(BIN)/python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
PYTHON_HEADERS = $(subst -I,-isystem ,$(shell $(BIN)/python -m pybind11 --includes))
CXXFLAGS = -std=c++17 -fPIC -fvisibility=hidden $(ARITHMETIC) $(WARNINGS)
# The bindings do no arithmetic, and optimising them would take most of a build's time.
optimised = $(if $(filter module,$*),-O0,$(1))
pytest_on = -m pytest -q --capture=sys -o "pythonpath=$(BUILD)/$(1) ." -m "not slow"
preload = LD_PRELOAD="$$($(CXX) -print-file-name=$(1)) $$($(CXX) -print-file-name=libstdc++.so)"
# Installs another platform's Python beside the target.
python_for = $(CONDA) create --quiet --yes --prefix $(abspath $(@D)) --platform $(1) --no-pyc \
	--override-channels --channel conda-forge python=$(PYTHON_VERSION)

# --- Sanitizers. Python itself is not instrumented, and never frees all its memory. ---

sanitize: sanitize-memory sanitize-threads

MEMORY_FLAGS = -g1 -D_GLIBCXX_ASSERTIONS -DDHAA_AVX_VNNI_AS_EVEX \
	-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all

sanitize-memory: $(BUILD)/memory/_dhaa_native.so
	$(call preload,libasan.so) ASAN_OPTIONS=detect_leaks=0 DHAA_TEST_AVX_VNNI_AS_EVEX=1 \
		$(BIN)/python $(call pytest_on,memory) -k "not jax and not flax" \
		$(addprefix tests/engines/,test_kernels.py test_native.py test_native_shortcuts.py test_conformance.py)

$(BUILD)/memory/_dhaa_native.so: $(call objects,memory)
	$(CXX) $(MEMORY_FLAGS) -shared $^ -o $@

$(BUILD)/memory/%.o: $(NATIVE)/%.cpp $(OBJECT_INPUTS) | install
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(PYTHON_HEADERS) $(MEMORY_FLAGS) $(call optimised,-O1) -c $< -o $@

# `setarch -R` fixes the address space, which ThreadSanitizer needs on some Linux kernels.
# It cannot see the locks inside two libraries that are not instrumented: SentencePiece's around its
# own threads, and glibc's around freeing an ended thread's local storage.
sanitize-threads: $(BUILD)/threads/_dhaa_native.so
	printf 'race:%s\n' _sentencepiece _dl_deallocate_tls > $(<D)/suppressions
	setarch -R env $(call preload,libtsan.so) \
		TSAN_OPTIONS="halt_on_error=1 suppressions=$(<D)/suppressions" \
		$(BIN)/python $(call pytest_on,threads) tests/engines/test_threads.py

$(BUILD)/threads/_dhaa_native.so: $(call objects,threads)
	$(CXX) -fsanitize=thread -shared $^ -o $@

$(BUILD)/threads/%.o: $(NATIVE)/%.cpp $(OBJECT_INPUTS) | install
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(PYTHON_HEADERS) -g1 -fsanitize=thread $(call optimised,-O1) -c $< -o $@

# --- ARM Linux, emulated. It needs Debian's qemu-user and g++-aarch64-linux-gnu, and micromamba. ---

ARM_CXX = aarch64-linux-gnu-g++
ARM_ENV = $(abspath $(BUILD))/python-linux-aarch64
# These have compiled modules. The pure Python packages come from the host's environment.
ARM_PACKAGES = hypothesis msgspec numpy regex safetensors scipy sentencepiece sentencex
HOST_PACKAGES = $(VENV)/lib/python$(PYTHON_VERSION)/site-packages
# Runs pytest on QEMU's processor $(1), which has the flags $(2).
emulated = PYTHONPATH=$(ARM_ENV)/packages:$(HOST_PACKAGES) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
	DHAA_TEST_CPU_FLAGS="$(2)" qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu $(1) \
	$(ARM_ENV)/bin/python $(call pytest_on,arm)

NEWEST_ARM = max,sve=off,pauth=off

# The newest processor runs every kernel. Older ones must be given none that they cannot run.
# The comparisons with a plain beam search are left out: they would spend minutes in NumPy.
test-arm: $(BUILD)/arm/_dhaa_native.so
	$(call emulated,$(NEWEST_ARM),asimd asimddp i8mm) \
		$(addprefix tests/engines/,test_kernels.py test_native_shortcuts.py test_conformance.py) \
		-k "not jax and not flax and not plain_one"
	$(call emulated,neoverse-n1,asimd asimddp) tests/engines/test_kernels.py -k "flags or tiles"
	$(call emulated,cortex-a53,asimd) tests/engines/test_kernels.py -k "flags or tiles"

arm-instructions: $(BUILD)/arm/kernel_neon.o
	aarch64-linux-gnu-objdump --disassemble --demangle --no-show-raw-insn $< | \
		$(BIN)/python -m benchmarks.arm_instructions

$(ARM_ENV)/installed: | install
	$(call python_for,linux-aarch64) libstdcxx
	$(BIN)/pip install $(PIP_FLAGS) --target $(ARM_ENV)/packages --no-compile --no-deps \
		--only-binary :all: --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
		$$($(BIN)/pip list --format freeze | grep -i $(ARM_PACKAGES:%=-e ^%==))
	touch $@

$(BUILD)/arm/_dhaa_native.so: $(call objects,arm)
	$(ARM_CXX) -shared $^ -o $@

$(BUILD)/arm/module.o: ARM_HEADERS = -isystem $(ARM_ENV)/include/python$(PYTHON_VERSION) $(PYTHON_HEADERS)
$(BUILD)/arm/module.o: $(ARM_ENV)/installed
$(BUILD)/arm/%.o: $(NATIVE)/%.cpp $(OBJECT_INPUTS)
	@mkdir -p $(@D)
	$(ARM_CXX) $(CXXFLAGS) $(ARM_HEADERS) $(call optimised,-O3) -c $< -o $@

# --- Older x86 processors, emulated with the installed engine. It needs Debian's qemu-user. ---

# OpenBLAS must choose its kernels for the emulated processor, whatever the host tells it.
emulated_x86 = env -u OPENBLAS_CORETYPE PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 DHAA_TEST_CPU_FLAGS="$(2)" \
	qemu-x86_64 -cpu $(1) \
	$(BIN)/python -m pytest -q tests/engines/test_kernels.py -k "flags or tiles"

test-old-x86: install
	$(call emulated_x86,Nehalem,ssse3)

# --- macOS and Windows, compiled and not run, by the Clang and system headers that come with Zig. ---

ZIG = $(BIN)/python -m ziglang
ZIG_FLAGS = -std=c++17 -O0 -g0 -fno-sanitize=all $(ARITHMETIC) $(WARNINGS) \
	-Wno-unused-command-line-argument
PYBIND11_HEADERS = $(shell $(BIN)/python -c 'import pybind11; print(pybind11.get_include())')
CLANG_CL_UNITS = kernel_avx512 kernel_avx2 kernel_ssse3 kernel_portable

cross-compile: $(call objects,macos) $(call objects,windows) $(BUILD)/windows-arm/kernel_dispatch.o \
	$(CLANG_CL_UNITS:%=$(BUILD)/clang-cl/%.obj) $(BUILD)/clang-cl/kernel_neon.obj

$(BUILD)/zig-installed: | install
	$(BIN)/pip install $(PIP_FLAGS) 'ziglang>=0.15'
	@mkdir -p $(@D)
	touch $@

$(BUILD)/python-osx-arm64/installed $(BUILD)/python-win-64/installed: $(BUILD)/python-%/installed: | install
	$(call python_for,$*) --no-deps
	touch $@

$(BUILD)/macos/%.o: $(NATIVE)/%.cpp $(OBJECT_INPUTS) $(BUILD)/zig-installed $(BUILD)/python-osx-arm64/installed
	@mkdir -p $(@D)
	$(ZIG) c++ -target aarch64-macos $(ZIG_FLAGS) -isystem $(PYBIND11_HEADERS) \
		-isystem $(BUILD)/python-osx-arm64/include/python$(PYTHON_VERSION) -c $< -o $@

$(BUILD)/windows/%.o: $(NATIVE)/%.cpp $(OBJECT_INPUTS) $(BUILD)/zig-installed $(BUILD)/python-win-64/installed
	@mkdir -p $(@D)
	$(ZIG) c++ -target x86_64-windows-gnu $(ZIG_FLAGS) -isystem $(PYBIND11_HEADERS) \
		-isystem $(BUILD)/python-win-64/include -c $< -o $@

$(BUILD)/windows-arm/%.o: $(NATIVE)/%.cpp $(OBJECT_INPUTS) $(BUILD)/zig-installed
	@mkdir -p $(@D)
	$(ZIG) c++ -target aarch64-windows-gnu $(ZIG_FLAGS) -c $< -o $@

# Microsoft's C++ library is not freely available, so clang-cl can compile only the kernels. They
# name three of its headers, for which these stand in.
$(BUILD)/clang-cl/vector:
	@mkdir -p $(@D)
	echo '#include <stddef.h>' > $(@D)/cstddef
	echo '#include <stdint.h>' > $(@D)/cstdint
	echo 'namespace std { template <class T> class vector; }' > $@

$(BUILD)/clang-cl/%.obj: $(NATIVE)/%.cpp $(OBJECT_INPUTS) $(BUILD)/zig-installed $(BUILD)/clang-cl/vector
	$(ZIG) clang --driver-mode=cl --target=$(if $(filter kernel_neon,$*),aarch64,x86_64)-pc-windows-msvc \
		/c /std:c++17 /W3 /WX $(addprefix /clang:,-ffreestanding $(ARITHMETIC)) -imsvc $(@D) \
		-imsvc $(HOST_PACKAGES)/ziglang/lib/include /Fo$@ -- $<
