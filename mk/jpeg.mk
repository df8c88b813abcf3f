# Finds libjpeg-turbo. Without it the program writes no JPEG. Other libjpegs are not used, since their bytes differ
# from those of the GPU's encoder.

ifeq ($(origin JPEG_LIBS),undefined)
JPEG_LIBS := $(if $(shell $(CC) $(CPPFLAGS) -E -dM -include stdio.h -include jpeglib.h -x c /dev/null 2>/dev/null | \
                          grep LIBJPEG_TURBO_VERSION),-ljpeg)
endif

ifeq ($(JPEG_LIBS),)
JPEG_LEFT_OUT := src/codecs/jpeg.c
ifeq ($(MAKELEVEL)$(filter clean uninstall dist,$(MAKECMDGOALS)),0)
$(info No libjpeg-turbo: building a program without JPEG. For it, install libjpeg-turbo's headers.)
endif
else
JPEG_LEFT_OUT := src/codecs/jpeg_absent.c
endif
