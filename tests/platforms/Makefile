# Cross-compiles cbp for Windows and macOS on Debian x86-64, and runs the Windows builds under Wine:
#     make -C tests/platforms [TARGET]
# It needs micromamba, and the Debian packages wine, wine64 and gcc-mingw-w64-x86-64-posix. It
# installs Zig, and each platform's Python, in $(BUILD).

# For TEST_SOURCES, HEADERS, COMMON_FLAGS and ISAS.
include ../c/Makefile

ROOT := $(abspath ../..)
BUILD ?= $(ROOT)/build/platforms
PYTHON ?= python3
PYTHON_VERSION := $(shell cat $(ROOT)/.python-version)
BIN := $(BUILD)/venv/bin
ZIG := $(BUILD)/ziglang/zig
C_TESTS := $(addprefix ../c/,$(TEST_SOURCES))
C_TEST_HEADERS := $(wildcard ../c/*.h)
PACKAGE_FILES := $(shell cd $(ROOT) && find pyproject.toml setup.py README.md LICENSE cmake include \
	src/cbp -type f ! -name '*.pyc' ! -name '*.so' ! -regex 'src/cbp/[^/]*\.c')

# The platforms have conda's names. Without -mcpu, Zig would choose the CPU.
target.win-64 := -target x86_64-windows-gnu -mcpu=baseline
target.osx-64 := -target x86_64-macos -mcpu=baseline
target.osx-arm64 := -target aarch64-macos -mcpu=baseline
cc.win-64 := $(ZIG) cc $(target.win-64)
cc.osx-64 := $(ZIG) cc $(target.osx-64)
cc.osx-arm64 := $(ZIG) cc $(target.osx-arm64)
# GCC would check formats against Microsoft's old printf, but MinGW supplies its own, which has %zu.
cc.mingw-gcc := x86_64-w64-mingw32-gcc-posix -fopenmp -static -Wno-format
COMPILE = $(cc.$*) -O2 -g0 -std=c11 $(COMMON_FLAGS)

export ZIG_GLOBAL_CACHE_DIR := $(BUILD)/zig-cache
export ZIG_LOCAL_CACHE_DIR := $(BUILD)/zig-cache
export WINEPREFIX := $(BUILD)/wine
export WINEDEBUG := -all
# Wine's own C runtime lacks functions that NumPy calls, so Python loads Microsoft's. Without the
# debugger, a program that crashes exits.
export WINEDLLOVERRIDES := ucrtbase=n,b;winedbg.exe=d

PLATFORM_TARGETS := windows windows-gcc windows-python macos macos-python
.PHONY: platforms $(PLATFORM_TARGETS)
.DEFAULT_GOAL := platforms
.DELETE_ON_ERROR:
platforms: $(PLATFORM_TARGETS)

# $(call run_on_each_isa,PROGRAM). `wineserver --wait` returns when Wine's processes have exited.
run_on_each_isa = for isa in $(ISAS); do CBP_ISA=$$isa wine $(1) $$isa || exit; done

windows: $(addprefix $(BUILD)/win-64/,test.exe runtime.exe gemm.exe .system-headers) | $(WINEPREFIX)
	$(call run_on_each_isa,$<)
	wine $(<D)/runtime.exe
	wine $(<D)/gemm.exe
	wineserver --wait

# Zig has no OpenMP runtime.
windows-gcc: $(BUILD)/mingw-gcc/test.exe | $(WINEPREFIX)
	$(call run_on_each_isa,$<)
	wineserver --wait

# Runs the commands with which cibuildwheel tests a wheel.
windows-python: $(BUILD)/win-64/package $(BUILD)/win-64/dependencies | $(WINEPREFIX)
	$(BIN)/python run_wheel_tests.py $(BUILD)/win-64
	wineserver --wait

macos: $(foreach platform,osx-64 osx-arm64, \
	$(addprefix $(BUILD)/$(platform)/,test.exe runtime.exe .system-headers))

macos-python: $(BUILD)/osx-64/package $(BUILD)/osx-arm64/package

# Tools

$(BUILD)/.tools:
	"$(PYTHON)" -m venv $(BUILD)/venv
	$(BIN)/python -m pip install --quiet --upgrade "pip>=26.2.1"
	$(BIN)/python -m pip install --quiet --upgrade --target $(BUILD) "ziglang>=0.17.1"
	touch $@

$(WINEPREFIX):
	mkdir -p $(BUILD)
	wine winecfg -v win10

# Wine lacks a function that the optional _wmi module calls.
$(BUILD)/%/python:
	CONDA_OVERRIDE_OSX=11.0 micromamba create --quiet --yes --prefix $@ --platform $* \
		--override-channels --channel conda-forge python=$(PYTHON_VERSION)
	rm -f $@/DLLs/_wmi.pyd

# C programs

$(BUILD)/%/implementation.obj: ../c/implementation.c $(HEADERS) $(BUILD)/.tools
	mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(BUILD)/%/test.exe: $(BUILD)/%/implementation.obj $(C_TESTS) $(C_TEST_HEADERS)
	$(COMPILE) $< $(C_TESTS) -pthread -o $@

$(BUILD)/%/runtime.exe: ../c/runtime.c $(HEADERS) $(BUILD)/.tools
	mkdir -p $(@D)
	$(COMPILE) $< -pthread -o $@

$(BUILD)/%/gemm.exe: ../c/gemm.c $(HEADERS) $(BUILD)/.tools
	mkdir -p $(@D)
	$(COMPILE) -I../c $< -o $@

$(BUILD)/%/.system-headers: system_headers.c $(HEADERS) $(BUILD)/.tools
	mkdir -p $(@D)
	for order in -UINCLUDE_CBP_FIRST -DINCLUDE_CBP_FIRST; do \
		$(COMPILE) $$order -c $< -o $(@D)/system_headers.obj && \
		$(ZIG) c++ $(target.$*) -O2 -std=c++11 $(COMMON_FLAGS) $$order -x c++ -c $< \
			-o $(@D)/system_headers.obj || exit; \
	done
	touch $@

# The Python package. setup.py builds it with the platform's compiler and Python headers.

python_flags.osx-64 = -I$(BUILD)/osx-64/python/include/python$(PYTHON_VERSION)
python_flags.osx-arm64 = -I$(BUILD)/osx-arm64/python/include/python$(PYTHON_VERSION)
python_flags.win-64 = -I$(BUILD)/win-64/python/include
link_flags.win-64 = $(BUILD)/win-64/python/libs/python3.lib
link_flags.osx-64 = -undefined dynamic_lookup
link_flags.osx-arm64 = -undefined dynamic_lookup

$(BUILD)/%/package: $(addprefix $(ROOT)/,$(PACKAGE_FILES)) $(BUILD)/.tools | $(BUILD)/%/python
	rm -rf $@ $(@D)/source
	mkdir -p $(@D)/source
	@cd $(ROOT) && cp --parents $(PACKAGE_FILES) $(@D)/source
	CBP_OPENMP=0 CC="$(cc.$*)" CFLAGS="-Wall -Werror $(python_flags.$*)" \
		LDSHARED="$(cc.$*) -shared $(link_flags.$*)" \
		$(BIN)/python -m pip install --quiet --no-deps --no-compile --target $@ $(@D)/source
	$(if $(filter win-%,$*),for file in $@/cbp/*.abi3.so; do mv $$file $${file%.abi3.so}.pyd; done)

# pip evaluates markers for the host, so it would omit colorama and tzdata.
$(BUILD)/win-64/dependencies: $(ROOT)/pyproject.toml $(BUILD)/.tools
	rm -rf $@
	$(BIN)/python -m pip install --quiet --no-compile --target $@ --platform win_amd64 \
		--python-version $(PYTHON_VERSION) --only-binary :all: \
		$$($(BIN)/python run_wheel_tests.py --print-requirements) colorama tzdata
