/* Writes a caller's images with the program's own writer. */
#ifndef FG_LIBRARY_WRITE_H
#define FG_LIBRARY_WRITE_H

#include "base/error.h"
#include "facegen.h"

fg_status fg_library_write(const char *path, const facegen_images *images, fg_error *error);

#endif
