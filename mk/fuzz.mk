# `make fuzz` runs each libFuzzer target of tests/fuzz for FUZZ_SECONDS; `make fuzz-npy` runs one. Needs clang.
# The corpus grows in $(FUZZ_BUILD)/corpus, and an input that fails is left in $(FUZZ_BUILD).

FUZZ_SECONDS ?= 10
FUZZ_CC ?= clang
FUZZ_BUILD ?= build-fuzz

FUZZ_TARGETS := $(patsubst tests/fuzz/fuzz_%.c,fuzz-%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_FLAGS := -std=c11 -O1 -g1 -Isrc -Ikernels -D_GNU_SOURCE -fsanitize=fuzzer,address,undefined \
	-fno-sanitize-recover=all
FUZZ_SOURCES := $(sort $(shell find src/base src/graph src/import src/input src/sampler -name '*.c')) \
	src/output/manifest_read.c src/cli/compare_reader.c

.PHONY: fuzz $(FUZZ_TARGETS)
fuzz: $(FUZZ_TARGETS)

$(FUZZ_TARGETS): fuzz-%: $(FUZZ_BUILD)/fuzz_%
	@mkdir -p $(FUZZ_BUILD)/corpus/$*
	$< -max_total_time=$(FUZZ_SECONDS) -timeout=20 -rss_limit_mb=2048 -verbosity=0 -print_final_stats=1 \
		-artifact_prefix=$(FUZZ_BUILD)/$*- $(FUZZ_BUILD)/corpus/$* tests/fuzz/seeds/$*

$(FUZZ_BUILD)/fuzz_%: $(FUZZ_BUILD)/tests/fuzz/fuzz_%.o $(FUZZ_BUILD)/tests/fuzz/fuzz.o $(FUZZ_BUILD)/parsers.a
	$(FUZZ_CC) $(FUZZ_FLAGS) -o $@ $^ -lz -lm

$(FUZZ_BUILD)/parsers.a: $(FUZZ_SOURCES:%.c=$(FUZZ_BUILD)/%.o)
	rm -f $@
	$(AR) rcs $@ $^

SETTINGS_fuzz := $(call located,$(FUZZ_CC)) $(FUZZ_FLAGS) $(FUZZ_SOURCES)
$(eval $(call watch,$(FUZZ_BUILD),fuzz))

$(FUZZ_BUILD)/%.o: %.c $(FUZZ_BUILD)/settings/fuzz
	@mkdir -p $(@D)
	$(FUZZ_CC) $(FUZZ_FLAGS) -MMD -MP -c -o $@ $<

-include $(shell find $(FUZZ_BUILD) -name '*.d' 2>/dev/null)
