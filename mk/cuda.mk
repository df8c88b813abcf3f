# Finds the CUDA toolkit and compiles kernels/cuda. Without nvcc the program is CPU-only.

NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_HOME)/bin/nvcc /usr/local/cuda/bin/nvcc))

ifeq ($(NVCC),)
CUDA_LEFT_OUT := src/backend/cuda/%
ifeq ($(MAKELEVEL)$(filter clean uninstall dist,$(MAKECMDGOALS)),0)
$(info No nvcc: building a CPU-only program. For GPUs, put nvcc on PATH or pass NVCC=/path/to/nvcc.)
endif
else
CUDA_LEFT_OUT := src/backend/cuda_absent.c
CUDA_SOURCES := $(wildcard kernels/cuda/*.cu)

# Code for the first architecture of a generation runs on the whole generation; PTX serves later ones.
ifndef CUDA_ARCHS
CUDA_ARCHS := $(shell $(NVCC) --list-gpu-code | sed -n 's/^sm_\([0-9]*\)$$/\1/p' | sort -n | \
                      awk '$$1 >= 60 && !seen[int($$1 / 10)]++')
endif
CUDA_VERSION := $(shell $(NVCC) --version | sed -n 's/.*release \([0-9.]*\),.*/\1/p')

# nvcc knows its own folders, which differ between NVIDIA's, Debian's and conda's layouts.
CUDA_FOLDERS := $(subst ",,$(shell $(NVCC) --dryrun -c -x cu /dev/null 2>&1 | \
                                   sed -n 's/^.. \(INCLUDES\|LIBRARIES\)=//p'))
CUDA_CPPFLAGS := $(patsubst -I%,-isystem %,$(filter -I%,$(CUDA_FOLDERS))) \
                 -DFG_CUDA_VERSION='"$(CUDA_VERSION)"' -DFG_CUDA_ARCHS='"$(addprefix sm_,$(CUDA_ARCHS))"'
CUDA_LDLIBS := $(filter-out %/stubs,$(filter -L%,$(CUDA_FOLDERS))) -lcudart_static -ldl -lrt -lpthread -lstdc++

NVCCFLAGS ?= -O3
GENCODE = $(foreach arch,$(CUDA_ARCHS),-gencode=arch=compute_$(arch),code=sm_$(arch)) \
          -gencode=arch=compute_$(lastword $(CUDA_ARCHS)),code=compute_$(lastword $(CUDA_ARCHS))
$(BUILD)/obj/kernels/cuda/%_sm90.cu.o: GENCODE = -gencode=arch=compute_90a,code=sm_90a

SETTINGS_cuda := $(call located,$(NVCC)) $(CUDA_VERSION) $(GENCODE) $(NVCCFLAGS) $(WERROR)
$(eval $(call watch,$(BUILD),cuda))

# -fno-gnu-unique: such symbols cannot be made local in the static library.
$(BUILD)/obj/%.cu.o: %.cu $(BUILD)/settings/cuda mk/cuda.mk
	@mkdir -p $(@D)
	$(NVCC) -std=c++17 -Ikernels $(GENCODE) -Wno-deprecated-gpu-targets $(if $(WERROR),-Werror=all-warnings) \
	    -Xcompiler=-fPIC,-fvisibility=hidden,-fno-gnu-unique,-Wall,-Wextra,-Wno-psabi$(if $(WERROR),$(comma)-Werror) \
	    $(NVCCFLAGS) -MMD -MP -MF $(@:.o=.d) -c -o $@ $<
comma := ,
endif
