# Finds the libraries for reading images. An empty setting leaves one out, and the program names it when it is needed.

has_header = $(shell $(CC) $(CPPFLAGS) -E -include $(1) -x c /dev/null >/dev/null 2>&1 && echo yes)
ifeq ($(origin PNG_LIBS),undefined)
PNG_LIBS := $(if $(call has_header,png.h),-lpng)
endif
ifeq ($(origin ARCHIVE_LIBS),undefined)
ARCHIVE_LIBS := $(if $(call has_header,archive.h),-larchive)
endif

left_out = src/images/$(1)$(if $(2),_absent).c
IMAGES_LEFT_OUT := $(call left_out,png,$(PNG_LIBS)) $(call left_out,jpeg,$(JPEG_LIBS)) $(call left_out,archive,$(ARCHIVE_LIBS))

ifeq ($(MAKELEVEL)$(filter clean uninstall dist,$(MAKECMDGOALS)),0)
$(if $(PNG_LIBS),,$(info No libpng: building a program that scores no PNGs. For them, install libpng's headers.))
$(if $(ARCHIVE_LIBS),,$(info No libarchive: building a program that reads no zip, tar or npz. For them, install libarchive's headers.))
endif

# BLAS and LAPACK are not linked. The first of these that is there is loaded when a score is asked for.
LAPACK_LIBRARIES ?= libopenblas.so.0 liblapack.so.3
LAPACK_CPPFLAGS := -DFG_LAPACK_LIBRARIES='"$(LAPACK_LIBRARIES)"'
