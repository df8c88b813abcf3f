/* Reads a result image by image: the course's text, or an npy file of floats. */
#ifndef FG_CLI_COMPARE_READER_H
#define FG_CLI_COMPARE_READER_H

#include "base/npy.h"
#include "input/cells.h"

/* All zero is closed. */
typedef struct {
    fg_input input;
    uint64_t image_count, images_read;
    size_t image_size;
    uint64_t width, channels; /* 0 where the file does not tell */
    float *image;             /* the last one read */
    bool is_npy;
    fg_npy array;
    fg_cells cells;
} fg_result;

/* Close it afterwards, also on failure. */
fg_status fg_result_open(const char *path, fg_result *result, fg_error *error);

/* With the last image, also checks that nothing follows. */
fg_status fg_result_next(fg_result *result, fg_error *error);
void fg_result_close(fg_result *result);

#endif
