# Keeps a build in step with its settings. Objects depend on a file in $(BUILD)/settings that holds their compiler
# and flags, and that file is rewritten when those change.

quoted = '$(subst ','\'',$(1))'
located = $(if $(1),$(strip $(or $(shell command -v $(firstword $(1))),$(firstword $(1))) $(wordlist 2,99,$(1))))
identified = $(call located,$(1)) $(shell $(1) --version 2>/dev/null | sed -n '1s/^[^ ]*//p')

# `sudo make install` has neither the user's modules nor their command line, and would build something else.
REMEMBERED_TOOLS := CC MPICC NVCC
REMEMBERED_FLAGS := CUDA_ARCHS JPEG_LIBS PNG_LIBS ARCHIVE_LIBS LAPACK_LIBRARIES CPPFLAGS CFLAGS NVCCFLAGS LDFLAGS SANITIZE WERROR
ifeq ($(MAKECMDGOALS),install)
-include $(wildcard $(BUILD)/settings/last.mk)
endif

SETUP = $(foreach name,$(REMEMBERED_TOOLS) CPPFLAGS LDFLAGS,$(name)=$(call quoted,$($(name)))) bash scripts/setup.sh
remembered = $(call quoted,$(1) := $(subst $$,$$$$,$(2)))

# New settings are first checked, so that a missing compiler or library gets a clear message.
CHECK_c = $(SETUP) --check compiler cuda
CHECK_mpi = $(SETUP) --check compiler mpi
CHECK_cuda = $(SETUP) --check cuda
define REMEMBER
@printf '%s\n' $(foreach name,$(REMEMBERED_TOOLS),$(call remembered,$(name),$(call located,$($(name))))) \
    $(foreach name,$(REMEMBERED_FLAGS),$(call remembered,$(name),$($(name)))) >$@.new
@mv $@.new $(@D)/last.mk
endef

# $(eval $(call watch,FOLDER,NAME)) keeps $(SETTINGS_NAME) in FOLDER/settings/NAME.
define watch
ifneq ($$(shell cat $(1)/settings/$(2) 2>/dev/null),$$(strip $$(SETTINGS_$(2))))
.PHONY: $(1)/settings/$(2)
endif
$(1)/settings/$(2):
	@$$(CHECK_$(2))
	@mkdir -p $$(@D)
	$$(REMEMBER)
	@printf '%s\n' $$(call quoted,$$(strip $$(SETTINGS_$(2)))) >$$@
endef
