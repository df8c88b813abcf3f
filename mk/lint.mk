# `make lint` runs every linter (`make -j lint` runs them side by side); `make format` applies the formatters.
# The Python tools are taken from .venv if it has them, else from PATH. `scripts/setup.sh lint` installs them all.

CLANG_FORMAT ?= clang-format
CLANG_TIDY ?= clang-tidy
python_tool = $(firstword $(wildcard .venv/bin/$(1)) $(1))

FORMATTED = $(sort $(shell find src kernels tests -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh'))
SHELL_SCRIPTS = $(wildcard .ci/run scripts/*.sh scripts/completion/* slurm/*.sh slurm/*.sbatch)
# The CUDA backend needs the toolkit's headers, so without nvcc it is left out.
TIDY_TARGETS := $(addprefix tidy/,$(filter-out $(if $(NVCC),,$(CUDA_LEFT_OUT)),$(call sources,src kernels tests)))
MPI_CPPFLAGS = $(addprefix -isystem ,$(shell $(MPICC) --showme:incdirs))

.PHONY: lint lint-format lint-tidy lint-python lint-shell format $(TIDY_TARGETS)
lint: lint-format lint-python lint-shell lint-tidy

lint-format:
	@$(CLANG_FORMAT) --dry-run --Werror $(FORMATTED)

lint-python:
	$(call python_tool,ruff) check --quiet .
	$(call python_tool,ruff) format --diff --quiet .
	$(call python_tool,mypy)

lint-shell:
	shellcheck $(SHELL_SCRIPTS)

lint-tidy: $(TIDY_TARGETS)
$(TIDY_TARGETS): tidy/%:
	@$(CLANG_TIDY) --quiet $* -- $(FG_CPPFLAGS) $(LAPACK_CPPFLAGS) $(if $(filter src/cluster/% tests/cluster/%,$*),$(MPI_CPPFLAGS)) $(FG_CFLAGS) \
	    -fno-caret-diagnostics

format:
	$(CLANG_FORMAT) -i $(FORMATTED)
	$(call python_tool,ruff) check --quiet --select I --fix .
	$(call python_tool,ruff) format --quiet .
