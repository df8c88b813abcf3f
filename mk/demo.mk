# The README's two commands, and the long form of the second. No other target installs what is missing.

# They build in a second make, which finds the tools that have just been installed.
ON_ALL_CORES = --no-print-directory --silent $(if $(filter -j%,$(MAKEFLAGS)),,--jobs=$(shell nproc)) \
               NVCC=$(call quoted,$(NVCC)) $(if $(CUDA_ARCHS),CUDA_ARCHS=$(call quoted,$(CUDA_ARCHS))) SHOW_PROGRESS=yes
ANNOUNCE = $(if $(SHOW_PROGRESS), && echo "  compiling $<")
BUILDING = Building in $(BUILD)/ for the CPU$(if $(NVCC), and for $(addprefix sm_,$(CUDA_ARCHS))) ...

.PHONY: demo test test-exports
demo:
	@$(SETUP) build
	@echo "$(BUILDING)"
	@$(MAKE) $(ON_ALL_CORES) all
	$(BUILD)/facegen generate --count 64 -o $(BUILD)/faces.png
	@echo "The faces are in $(abspath $(BUILD)/faces.png)"

# The manual's export recipes and the training script. PyTorch and TensorFlow take several gigabytes.
test-exports: TESTS = tests/test_exports.py
test test-exports:
	@$(SETUP) build $@ >/dev/null
	@echo "$(BUILDING)"
	@$(MAKE) $(ON_ALL_CORES) all unit-tests
	@python=$$($(SETUP) --check $@ 2>/dev/null) && \
	    FACEGEN_BUILD=$(BUILD) CC=$(call quoted,$(CC)) "$$python" -m pytest $(TESTS) $(PYTEST_FLAGS)
