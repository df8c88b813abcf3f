# make install, uninstall and dist. No installed file names the prefix, so it can be moved.

PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/.*define FACEGEN_VERSION "\(.*\)"/\1/p' src/facegen.h)
installed = $(call quoted,$(patsubst ~/%,$(HOME)/%,$(DESTDIR)$(PREFIX)/$(1)))

# Each folder of the prefix, with the files that go there.
FOLDERS := bin lib lib/pkgconfig include share/facegen share/facegen/slurm share/doc/facegen \
           share/man/man1 share/bash-completion/completions
FILES_bin := $(BUILD)/facegen
FILES_lib := $(BUILD)/libfacegen.so.1 $(BUILD)/libfacegen.a
FILES_lib/pkgconfig := $(BUILD)/facegen.pc
FILES_include := src/facegen.h
FILES_share/facegen := data/network.bin data/README.md $(wildcard data/latents-*.txt data/reference-*.npy)
FILES_share/facegen/slurm := $(wildcard slurm/*)
FILES_share/doc/facegen := $(wildcard docs/*.md)
FILES_share/man/man1 := $(BUILD)/facegen.1
FILES_share/bash-completion/completions := scripts/completion/facegen
OWN_FOLDERS := share/facegen/slurm share/facegen share/doc/facegen

# `install -d` would reset the mode of a folder that exists.
define install_folder
umask 022 && mkdir -p $(call installed,$(1))
install -m $(if $(filter bin %/slurm,$(1)),755,644) $(FILES_$(1)) $(call installed,$(1))

endef

.PHONY: install uninstall dist
install: all
	$(foreach folder,$(FOLDERS),$(call install_folder,$(folder)))
	ln -sf libfacegen.so.1 $(call installed,lib/libfacegen.so)

uninstall:
	rm -f $(call installed,lib/libfacegen.so) \
	    $(foreach folder,$(FOLDERS),$(foreach file,$(FILES_$(folder)),$(call installed,$(folder)/$(notdir $(file)))))
	for folder in $(foreach folder,$(OWN_FOLDERS),$(call installed,$(folder))); do \
	    [ ! -d "$$folder" ] || rmdir --ignore-fail-on-non-empty "$$folder"; \
	done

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
