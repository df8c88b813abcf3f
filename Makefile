# `make` builds the program and the libraries in build/ and installs nothing; docs/install.md lists the targets.
# Settings: BUILD, CC, MPICC, NVCC (empty: CPU only), CUDA_ARCHS, CPPFLAGS, CFLAGS, NVCCFLAGS, LDFLAGS,
# JPEG_LIBS, PNG_LIBS, ARCHIVE_LIBS, LAPACK_LIBRARIES (empty: left out),
# SANITIZE (address,undefined or thread), WERROR=1, PREFIX, DESTDIR.

# Not from the environment, where conda's compilers put a BUILD of their own.
BUILD := build
MPICC ?= mpicc
# The compiler knows where its binutils are; conda's keeps them off the PATH.
binutil = $(or $(shell $(CC) -print-prog-name=$(1) 2>/dev/null),$(1))
OBJCOPY ?= $(call binutil,objcopy)
ifeq ($(origin AR),default)
AR = $(call binutil,ar)
endif

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
include mk/settings.mk
include mk/cuda.mk mk/jpeg.mk mk/libraries.mk

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
FG_CPPFLAGS := -Isrc -Ikernels -D_GNU_SOURCE $(CUDA_CPPFLAGS)
# -ffp-contract=off: latents and pixels must round alike on every machine. Kernels ask for FMA by name.
FG_CFLAGS := -std=c11 -O3 -g1 -fopenmp -fPIC -fvisibility=hidden -ffp-contract=off -fno-math-errno \
             $(WARNINGS) $(SANITIZERS)
FG_LDLIBS := $(JPEG_LIBS) $(PNG_LIBS) $(ARCHIVE_LIBS) -lz -lm -ldl $(CUDA_LDLIBS)
COMPILE_FLAGS := $(FG_CPPFLAGS) $(CPPFLAGS) $(FG_CFLAGS) $(CFLAGS)
LINK_FLAGS := $(FG_CFLAGS) $(CFLAGS) $(LDFLAGS)
MPI_COMPILER := OMPI_CC=$(call quoted,$(CC)) MPICH_CC=$(call quoted,$(CC)) $(MPICC)

sources = $(sort $(shell find $(1) -name '*.c'))
objects = $(patsubst %,$(BUILD)/obj/%.o,$(1))
linked = $(filter %.o %.a,$^)

# The program alone needs these folders. The rest of src/ goes into the libraries too.
PROGRAM_FOLDERS := $(wildcard src/cli src/job src/bench src/cluster)
CORE_SOURCES := $(filter-out $(CUDA_LEFT_OUT) $(JPEG_LEFT_OUT) $(IMAGES_LEFT_OUT) $(addsuffix /%,$(PROGRAM_FOLDERS)), \
                             $(call sources,src kernels))
CORE_OBJECTS := $(call objects,$(CORE_SOURCES) $(CUDA_SOURCES))
CLUSTER_OBJECTS := $(call objects,$(call sources,src/cluster))
PROGRAM_OBJECTS := $(call objects,$(call sources,$(PROGRAM_FOLDERS)))
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/test_*.c))
UNIT_SUPPORT := $(call objects,$(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c)))

.PHONY: all libraries parallel seq unit-tests clean
all: $(BUILD)/facegen libraries $(BUILD)/facegen.1
libraries: $(BUILD)/libfacegen.so $(BUILD)/libfacegen.a $(BUILD)/facegen.pc
unit-tests: $(UNIT_TESTS) $(BUILD)/tests/stand_in_gpus

# The course's targets and names. The program acts by the name that it is started under.
parallel seq: $(BUILD)/facegen
	ln -sf $< facegen_$@
	ln -sf $< compare_result

$(BUILD)/facegen: $(BUILD)/settings/mpi $(PROGRAM_OBJECTS) $(BUILD)/core.a
	$(MPI_COMPILER) $(LINK_FLAGS) -o $@ $(linked) $(FG_LDLIBS)

# Both libraries take from the core what the public interface needs, and export none of it.
$(BUILD)/libfacegen.so.1: $(call objects,src/facegen.c) $(BUILD)/core.a
	$(CC) -shared $(LINK_FLAGS) -Wl,-soname,$(@F),--exclude-libs,ALL -o $@ $(linked) $(FG_LDLIBS)

$(BUILD)/libfacegen.so: $(BUILD)/libfacegen.so.1
	ln -sf $(<F) $@

# Groups of C++ inline functions are dissolved first: a later link would drop them in favour of the user's.
$(BUILD)/obj/libfacegen.o: $(call objects,src/facegen.c) $(BUILD)/core.a
	$(CC) -r -nostdlib -Wl,--force-group-allocation -o $@ $(linked)
	$(OBJCOPY) --wildcard --keep-global-symbol='facegen_*' $@

$(BUILD)/libfacegen.a: $(BUILD)/obj/libfacegen.o
$(BUILD)/core.a: $(CORE_OBJECTS) $(BUILD)/settings/link
$(BUILD)/libfacegen.a $(BUILD)/core.a:
	rm -f $@
	$(AR) rcs $@ $(linked)

$(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.c.o $(UNIT_SUPPORT) $(BUILD)/core.a
	@mkdir -p $(@D)
	$(CC) $(LINK_FLAGS) -o $@ $(linked) $(FG_LDLIBS)

$(BUILD)/tests/test_placement: $(call objects,src/cluster/placement.c)

MPI_OBJECTS := $(CLUSTER_OBJECTS) $(call objects,tests/cluster/stand_in_gpus.c)
$(BUILD)/tests/stand_in_gpus: $(MPI_OBJECTS) $(BUILD)/core.a
	@mkdir -p $(@D)
	$(MPI_COMPILER) $(LINK_FLAGS) -o $@ $(linked) $(FG_LDLIBS)

# Only src/cluster and its test are compiled with MPI's headers in reach.
COMPILER = $(CC)
$(MPI_OBJECTS): COMPILER = $(MPI_COMPILER)
$(MPI_OBJECTS): $(BUILD)/settings/mpi

$(call objects,src/metrics/lapack.c): COMPILE_FLAGS += $(LAPACK_CPPFLAGS)
$(call objects,src/metrics/lapack.c): $(BUILD)/settings/lapack

$(BUILD)/obj/%.c.o: %.c $(BUILD)/settings/c
	@mkdir -p $(@D)$(ANNOUNCE)
	$(COMPILER) $(COMPILE_FLAGS) -MMD -MP -c -o $@ $<

SETTINGS_c := $(call identified,$(CC)) $(COMPILE_FLAGS)
SETTINGS_mpi := $(call located,$(MPICC)) $(shell { $(MPICC) --showme:version || $(MPICC) -show; } 2>&1 | sed 's/^[^ ]*: //')
SETTINGS_link := $(LDFLAGS) $(FG_LDLIBS) $(CORE_OBJECTS) $(PROGRAM_OBJECTS) $(UNIT_SUPPORT)
SETTINGS_lapack := $(LAPACK_CPPFLAGS)
$(foreach name,c mpi link lapack,$(eval $(call watch,$(BUILD),$(name))))

clean:
	rm -rf $(BUILD) facegen_parallel facegen_seq compare_result

include mk/demo.mk mk/install.mk mk/lint.mk mk/fuzz.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
