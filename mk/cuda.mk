# Finds the CUDA toolkit and compiles kernels/cuda. Without nvcc the program is CPU-only.

NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_HOME)/bin/nvcc /usr/local/cuda/bin/nvcc))

# The major numbers of the compute capabilities of this machine's GPUs.
PRESENT_GENERATIONS := $(sort $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | \
                                      sed -n 's/^\([0-9][0-9]*\)\.[0-9]*$$/\1/p'))
# V100 and T4, A100 and L40S, H100, B200.
CLUSTER_GENERATIONS := 7 8 9 10

# Code for the first architecture of a generation runs on the whole generation, and PTX serves later ones. So a GPU
# that is newer than the toolkit gets the toolkit's last generation.
architectures_for = $(shell $(NVCC) --list-gpu-code | sed -n 's/^sm_\([0-9]*\)$$/\1/p' | sort -n | \
    awk -v wanted=' $(1) ' '$$1 >= 60 && int($$1 / 10) > last { \
            last = int($$1 / 10); first = $$1; taken = index(wanted, " " last " "); if (taken) print first } \
        END { for (i = split(wanted, all); i > 0; i--) newer += all[i] > last; if (newer && !taken) print first }')

# These goals are run on the machine that builds them. A setting of the user's wins.
ifneq ($(and $(filter demo test test-exports,$(MAKECMDGOALS)),$(NVCC)),)
ifndef CUDA_ARCHS
ifneq ($(PRESENT_GENERATIONS),)
CUDA_ARCHS := $(call architectures_for,$(PRESENT_GENERATIONS))
else ifeq ($(origin NVCC),file)
$(info No GPU here: building for the CPU only. For a cluster's GPUs, run `make -j`, or pass CUDA_ARCHS=90 or the like.)
NVCC :=
NVCC_IS_LEFT_OUT := yes
endif
endif
endif

ifeq ($(NVCC),)
CUDA_LEFT_OUT := src/backend/cuda/%
ifeq ($(MAKELEVEL)$(NVCC_IS_LEFT_OUT)$(filter clean uninstall dist,$(MAKECMDGOALS)),0)
$(info No nvcc: building a CPU-only program. For GPUs, put nvcc on PATH or pass NVCC=/path/to/nvcc.)
endif
else
CUDA_LEFT_OUT := src/backend/cuda_absent.c
CUDA_SOURCES := $(wildcard kernels/cuda/*.cu)

ifndef CUDA_ARCHS
CUDA_ARCHS := $(call architectures_for,$(CLUSTER_GENERATIONS) $(PRESENT_GENERATIONS))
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

# The float32 kernels give the same bytes on every GPU, so they fuse a product and a sum only where they say so.
FLOAT32_KERNELS := general conv_fp32 attention_fp32 maps fir norm group_norm layer_norm elementwise epilogue_table sources
$(FLOAT32_KERNELS:%=$(BUILD)/obj/kernels/cuda/%.cu.o): FMAD = -fmad=false

SETTINGS_cuda := $(call located,$(NVCC)) $(CUDA_VERSION) $(GENCODE) $(NVCCFLAGS) $(WERROR)
$(eval $(call watch,$(BUILD),cuda))

# -fno-gnu-unique: such symbols cannot be made local in the static library.
$(BUILD)/obj/%.cu.o: %.cu $(BUILD)/settings/cuda mk/cuda.mk
	@mkdir -p $(@D)$(ANNOUNCE)
	$(NVCC) -std=c++17 -Ikernels $(GENCODE) $(FMAD) -Wno-deprecated-gpu-targets $(if $(WERROR),-Werror=all-warnings) \
	    -Xcompiler=-fPIC,-fvisibility=hidden,-fno-gnu-unique,-Wall,-Wextra,-Wno-psabi$(if $(WERROR),$(comma)-Werror) \
	    $(NVCCFLAGS) -MMD -MP -MF $(@:.o=.d) -c -o $@ $<
comma := ,
endif
