/* Opens a file that holds one array: npy, or an npz or safetensors file of one entry. */
#ifndef FG_INPUT_ARRAY_FILE_H
#define FG_INPUT_ARRAY_FILE_H

#include "base/npy.h"

#define FG_MAX_TABLE_BYTES (UINT64_C(1) << 42)

/* Leaves the array's rank 0 if the file is none of these. An npy file is read in place. For the other two,
 * `input` is replaced by a scratch file with the array, and must be closed in any case. */
fg_status fg_array_file_open(fg_input *input, fg_npy *array, fg_error *error);

#endif
