# `make` builds build/facegen and installs nothing. Settings: BUILD, CC, MPICC, NVCC (empty: CPU only),
# CUDA_ARCHS, CFLAGS, LDFLAGS, SANITIZE (address,undefined or thread), WERROR=1.

BUILD ?= build
MPICC ?= mpicc
CFLAGS ?= -O3 -g1

.DEFAULT_GOAL := all
include mk/cuda.mk
include mk/fuzz.mk

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
FG_CPPFLAGS := -Isrc -Ikernels -D_GNU_SOURCE $(CUDA_CPPFLAGS)
# -ffp-contract=off: latents and pixels must round alike on every machine. Kernels ask for FMA by name.
FG_CFLAGS := -std=c11 -fopenmp -fPIC -fvisibility=hidden -ffp-contract=off -fno-math-errno $(WARNINGS) $(SANITIZERS)
FG_LDLIBS := -lz -lm -ldl $(CUDA_LDLIBS)

sources = $(sort $(shell find $(1) -name '*.c'))
objects = $(patsubst %,$(BUILD)/obj/%.o,$(1))

CORE_SOURCES := $(filter-out $(CUDA_LEFT_OUT),$(call sources,src/facegen.c src/base src/model src/latents src/engine src/output kernels))
CORE_OBJECTS := $(call objects,$(CORE_SOURCES) $(CUDA_SOURCES))
PROGRAM_OBJECTS := $(call objects,$(call sources,src/cli src/cluster))
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/test_*.c))
UNIT_SUPPORT := $(call objects,$(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c)))

.PHONY: all parallel seq unit-tests clean
.SECONDARY:
all: $(BUILD)/facegen $(BUILD)/libfacegen.so
unit-tests: $(UNIT_TESTS)

# The course's targets and names. The program acts by the name that it is started under.
parallel seq: $(BUILD)/facegen
	ln -sf $< facegen_$@
	ln -sf $< compare_result

$(BUILD)/facegen: $(PROGRAM_OBJECTS) $(BUILD)/core.a
	OMPI_CC=$(CC) $(MPICC) $(FG_CFLAGS) $(LDFLAGS) -o $@ $^ $(FG_LDLIBS)

# Takes from the core what the public interface needs, and exports none of it.
$(BUILD)/libfacegen.so.1: $(call objects,src/facegen.c) $(BUILD)/core.a
	$(CC) -shared $(FG_CFLAGS) $(LDFLAGS) -Wl,-soname,$(@F),--exclude-libs,ALL -o $@ $^ $(FG_LDLIBS)

$(BUILD)/libfacegen.so: $(BUILD)/libfacegen.so.1
	ln -sf $(<F) $@

$(BUILD)/core.a: $(CORE_OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.c.o $(UNIT_SUPPORT) $(BUILD)/core.a
	@mkdir -p $(@D)
	$(CC) $(FG_CFLAGS) $(LDFLAGS) -o $@ $^ $(FG_LDLIBS)

$(BUILD)/tests/test_placement: $(call objects,src/cluster/placement.c)

# Only src/cluster is compiled with MPI's headers in reach.
COMPILER = $(CC)
$(BUILD)/obj/src/cluster/%: COMPILER = OMPI_CC=$(CC) $(MPICC)

$(BUILD)/obj/%.c.o: %.c
	@mkdir -p $(@D)
	$(COMPILER) $(FG_CPPFLAGS) $(CPPFLAGS) $(FG_CFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

include mk/lint.mk

clean:
	rm -rf $(BUILD) facegen_parallel facegen_seq compare_result

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
