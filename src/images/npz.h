/* The arrays of an npz, which is a zip of npy files. */
#ifndef FG_IMAGES_NPZ_H
#define FG_IMAGES_NPZ_H

#include "base/npy.h"
#include "images/archive.h"

/* Opens the npz at the array of this name, so that fg_archive_read gives its values. Where there is no such
 * array, `array` has the rank 0. Close the archive afterwards, also on failure. */
fg_status fg_npz_open(const char *path, const char *name, fg_archive *archive, fg_npy *array,
                      fg_error *error);

/* The next `count` values of an array of float32 or float64, which must be finite. */
fg_status fg_npz_read_reals(fg_archive *archive, const fg_npy *array, size_t count, double *values,
                            fg_error *error);

#endif
