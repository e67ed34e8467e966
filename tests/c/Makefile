# Runs the C tests with every compiler and instruction set, on Debian x86-64:
#     make -j2 -C tests/c [TARGET]
# .ci/run lists the packages that they need.

OUT ?= ../../build/c-tests
INCLUDE := ../../include
HEADERS := $(wildcard $(INCLUDE)/*.h $(INCLUDE)/cbp/*/*.h)
TEST_SOURCES := main.c problem.c reference.c correctness.c errors.c memory.c threads.c \
	model_writer.c models.c training.c
COMMON_FLAGS := -Wall -Wextra -Wpedantic -Wshadow -Werror -I$(INCLUDE)
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
# Without forced inlining, instrumented kernels compile several times faster.
NO_INLINE := -Dalways_inline=unused -fno-inline -Wno-pass-failed

ISAS := sse2 $(shell grep -qw avx2 /proc/cpuinfo && echo avx2) \
	$(shell grep -qw avx512vl /proc/cpuinfo && echo avx512)
# GCC still compiles the kernels that this CPU cannot run.
RUNNABLE_ONLY := $(if $(filter avx512,$(ISAS)),,-DCBP_NO_AVX512)

compile.gcc := gcc -O2 -fopenmp
compile.clang := clang -O2 -fopenmp $(RUNNABLE_ONLY)
compile.sanitizers := clang -O0 -gline-tables-only -fopenmp $(SANITIZE) $(NO_INLINE) $(RUNNABLE_ONLY)
compile.coverage := $(compile.sanitizers) -O1 -fsanitize-coverage=inline-8bit-counters,pc-table
compile.one-lane := gcc -O2 -DCBP_ONE_LANE
compile.aarch64 := aarch64-linux-gnu-gcc -O2 -fopenmp

# Threads outnumber cores here, so idle threads must not busy-wait.
export OMP_WAIT_POLICY := passive
# cbp allocates nothing, and LLVM's OpenMP does not free the memory of terminated threads.
export ASAN_OPTIONS := detect_leaks=0
unexport CBP_ISA

TARGETS := sanitizers fuzz fuzz-model gemm runtime gcc clang aarch64 one-lane no-avx static c++ clang-c++
.PHONY: all fuzz-long fuzz-api-long fuzz-model-long $(TARGETS)
.SECONDARY:
all: $(TARGETS)

gcc clang sanitizers: %: $(OUT)/test-%
	for isa in $(ISAS); do CBP_ISA=$$isa $< $$isa || exit; done

# The short runs are guided by the coverage of the fuzzers' own files, which for fuzz.c include the
# planner. The long runs are guided by that of the whole library.
fuzz: SECONDS_PER_ISA := 3
fuzz-model: SECONDS_PER_ISA := 1
fuzz-api-long fuzz-model-long: SECONDS_PER_ISA := 600
fuzz: $(OUT)/fuzzer-sanitizers
fuzz-model: $(OUT)/model-fuzzer-sanitizers
fuzz-api-long: $(OUT)/fuzzer-coverage
fuzz-model-long: $(OUT)/model-fuzzer-coverage
fuzz-long: fuzz-api-long fuzz-model-long
fuzz fuzz-model fuzz-api-long fuzz-model-long:
	for isa in $(ISAS); do \
		env -i PATH="$$PATH" ASAN_OPTIONS="$$ASAN_OPTIONS" OMP_WAIT_POLICY=passive CBP_ISA=$$isa \
			$< -seed=1 -max_total_time=$(SECONDS_PER_ISA) -max_len=96 -len_control=0 \
			-verbosity=0 -rss_limit_mb=2048 -timeout=60 -artifact_prefix=$(OUT)/ || exit; \
	done

gemm:
	mkdir -p $(OUT)
	$(compile.sanitizers) -std=c11 $(COMMON_FLAGS) -I. gemm.c -lm -o $(OUT)/$@
	$(OUT)/$@

# ThreadSanitizer needs a fixed address space layout. It is slow, so the other team sizes are left to
# tests/core/test_headers.py.
runtime:
	mkdir -p $(OUT)
	clang -O1 -gline-tables-only -fsanitize=thread $(NO_INLINE) -std=c11 $(COMMON_FLAGS) runtime.c \
		-DLARGE_TEAM_SIZES=64 -pthread -lm -o $(OUT)/$@
	setarch -R $(OUT)/$@

one-lane: $(OUT)/test-one-lane
	$< scalar

aarch64: $(OUT)/test-aarch64
	qemu-aarch64 -L /usr/aarch64-linux-gnu $< neon

# The last CPU has AVX2, but no XSAVE, so the operating system cannot save the YMM registers.
no-avx: $(OUT)/test-gcc
	qemu-x86_64 -cpu Nehalem $< sse2
	CBP_ISA=avx2 qemu-x86_64 -cpu Nehalem $< none
	CBP_ISA=avx2 qemu-x86_64 -cpu max,-avx2 $< none
	CBP_ISA=avx2 qemu-x86_64 -cpu max,-xsave $< none

static: $(OUT)/one-lane.o
	gcc -std=c11 -O1 -DCBP_ONE_LANE $(COMMON_FLAGS) private_copy.c $< -lm -o $(OUT)/$@
	$(OUT)/$@

c++: $(OUT)/one-lane.o
	g++ -std=c++11 $(COMMON_FLAGS) caller.cpp $< -o $(OUT)/caller
	$(OUT)/caller
	g++ -std=c++11 -O1 -fopenmp -DCBP_NO_F32 $(COMMON_FLAGS) -x c++ private_copy.c -x none $< -o $(OUT)/$@
	$(OUT)/$@

clang-c++:
	clang++ -std=c++20 -fopenmp -fsyntax-only $(COMMON_FLAGS) -x c++ private_copy.c

$(OUT)/%.o: implementation.c $(HEADERS)
	mkdir -p $(OUT)
	$(compile.$*) -std=c11 $(COMMON_FLAGS) -c $< -o $@

$(OUT)/test-%: $(OUT)/%.o $(TEST_SOURCES) $(wildcard *.h)
	$(compile.$*) -std=c11 $(COMMON_FLAGS) $< $(TEST_SOURCES) -pthread -lm -o $@

$(OUT)/fuzzer-%: $(OUT)/%.o fuzz.c fuzz_input.h
	$(compile.$*) -fsanitize=fuzzer -std=c11 $(COMMON_FLAGS) $(filter-out %.h,$^) -lm -o $@

$(OUT)/model-fuzzer-%: $(OUT)/%.o fuzz_model.c model_writer.c fuzz_input.h model_writer.h
	$(compile.$*) -fsanitize=fuzzer -std=c11 $(COMMON_FLAGS) $(filter-out %.h,$^) -lm -o $@
