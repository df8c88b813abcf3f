# The README's two commands. Unlike every other target, these install what is missing.

# They build in a second make, which finds the tools that have just been installed.
ON_ALL_CORES = --no-print-directory --silent $(if $(filter -j%,$(MAKEFLAGS)),,--jobs=$(shell nproc))
PYTEST = FACEGEN_BUILD=$(BUILD) CC=$(call quoted,$(CC)) "$$python" -m pytest

.PHONY: demo test test-exports ready
demo: ready
	$(BUILD)/facegen generate --count 64 -o $(BUILD)/faces.png
	@echo "The faces are in $(abspath $(BUILD)/faces.png)"

test: ready
	@$(MAKE) $(ON_ALL_CORES) unit-tests
	@python=$$($(SETUP) test) && $(PYTEST) $(PYTEST_FLAGS)

# The manual's export recipes and the training script. PyTorch and TensorFlow take several gigabytes.
test-exports: ready
	@python=$$($(SETUP) exports) && $(PYTEST) tests/test_exports.py $(PYTEST_FLAGS)

ready:
	@$(SETUP) build
	@echo "Building in $(BUILD)/ ..."
	@$(MAKE) $(ON_ALL_CORES) all
