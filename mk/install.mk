# make check, install, uninstall and dist. No installed file names the prefix, so it can be moved.

PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/.*define FACEGEN_VERSION "\(.*\)"/\1/p' src/facegen.h)
installed = $(call quoted,$(patsubst ~/%,$(HOME)/%,$(DESTDIR)$(PREFIX)/$(1)))

# Each folder of the prefix, with the files that go there. A folder comes before those that hold it.
OWN_FOLDERS := share/facegen/scripts/peers share/facegen/scripts share/facegen/slurm share/facegen/tests share/facegen \
               share/doc/facegen/guides share/doc/facegen/images share/doc/facegen share/modulefiles/facegen
FOLDERS := bin lib lib/pkgconfig include share/man/man1 share/bash-completion/completions $(OWN_FOLDERS)
FILES_bin := $(BUILD)/facegen
FILES_lib := $(BUILD)/libfacegen.so.1 $(BUILD)/libfacegen.a
FILES_lib/pkgconfig := $(BUILD)/facegen.pc
FILES_include := src/facegen.h
FILES_share/man/man1 := $(BUILD)/facegen.1
FILES_share/bash-completion/completions := scripts/completion/facegen
FILES_share/facegen := data/network.bin data/README.md $(wildcard data/latents-*.txt data/reference-*.npy)
FILES_share/facegen/scripts := scripts/check.sh $(wildcard scripts/*.py)
FILES_share/facegen/scripts/peers := $(wildcard scripts/peers/*.py)
FILES_share/facegen/slurm := $(wildcard slurm/*)
FILES_share/facegen/tests := tests/course_network.py tests/seeded_latents.py tests/sampler_models.py
FILES_share/doc/facegen := $(addprefix $(BUILD)/pages/,README.md REPORT.md CHANGELOG.md $(wildcard docs/*.md))
FILES_share/doc/facegen/guides := $(addprefix $(BUILD)/pages/,$(wildcard docs/guides/*.md))
FILES_share/doc/facegen/images := $(wildcard docs/images/*)
FILES_share/modulefiles/facegen := $(BUILD)/modulefiles/$(VERSION)
COURSE_NAMES := facegen_parallel facegen_seq compare_result

# `install -d` would reset the mode of a folder that exists.
define install_folder
umask 022 && mkdir -p $(call installed,$(1))
install -m $(if $(filter bin %/slurm %/scripts,$(1)),755,644) $(FILES_$(1)) $(call installed,$(1))

endef

.PHONY: check install uninstall dist
check: $(BUILD)/facegen
	@bash scripts/check.sh $< data

# These are made with the rest, so that `sudo make install` writes nothing in the checkout.
all: $(foreach folder,$(OWN_FOLDERS),$(filter $(BUILD)/%,$(FILES_$(folder))))

install: all
	$(foreach folder,$(FOLDERS),$(call install_folder,$(folder)))
	ln -sf libfacegen.so.1 $(call installed,lib/libfacegen.so)
	$(foreach name,$(COURSE_NAMES),ln -sf facegen $(call installed,bin/$(name)) &&) true

uninstall:
	rm -f $(call installed,lib/libfacegen.so) $(foreach name,$(COURSE_NAMES),$(call installed,bin/$(name))) \
	    $(foreach folder,$(FOLDERS),$(foreach file,$(FILES_$(folder)),$(call installed,$(folder)/$(notdir $(file)))))
	for folder in $(foreach folder,$(OWN_FOLDERS),$(call installed,$(folder))); do \
	    [ ! -d "$$folder" ] || rmdir --ignore-fail-on-non-empty "$$folder"; \
	done

# Installed, the pages of docs lie beside the README, and the checkout's other folders in ../../facegen. So a link
# loses one step: `../` from a page in docs, `docs/` from the README.
LINK_START := \]\(((\.\./)*)
FROM_DOCS := s,$(LINK_START)\.\./(README|REPORT|CHANGELOG|data/|scripts/|slurm/|tests/),](\1\3,g
FROM_TOP := s,\]\(docs/,](,g; s,$(LINK_START)(data/|(scripts/|slurm/|tests/)),](\1../../facegen/\4,g
$(BUILD)/pages/%.md: %.md mk/install.mk
	@mkdir -p $(@D)
	sed -E '$(if $(filter docs/%,$<),$(FROM_DOCS);) $(FROM_TOP)' $< >$@

$(BUILD)/modulefiles/$(VERSION): packaging/modulefile
	@mkdir -p $(@D)
	cp $< $@

$(BUILD)/facegen.pc: src/facegen.pc.in src/facegen.h $(BUILD)/settings/c $(BUILD)/settings/link
	sed -e 's|@VERSION@|$(VERSION)|' -e 's|@LIBS@|$(strip -fopenmp $(filter -fsanitize=%,$(SANITIZERS)) $(FG_LDLIBS))|' $< >$@

$(BUILD)/facegen.1: scripts/man_page.sh $(BUILD)/facegen
	bash $^ >$@

# The files that git tracks, as they are on disk. Owners and dates are fixed, so equal sources give equal bytes.
DIST := $(BUILD)/facegen-$(VERSION).tar.gz
dist:
	@[ -e .git ] || { echo "make dist needs a git checkout." >&2; exit 2; }
	@mkdir -p $(BUILD)
	git ls-files -z >$(DIST).list
	tar --null --files-from=$(DIST).list --transform='s|^|facegen-$(VERSION)/|S' --owner=0 --group=0 --numeric-owner \
	    --mode=u+rw,go=u-w --mtime=@$$(git log -1 --format=%ct) --use-compress-program='gzip -n' -cf $(DIST).part
	@rm $(DIST).list
	mv $(DIST).part $(DIST)
