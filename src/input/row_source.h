/* Latents that come from something else than a table, such as pictures. */
#ifndef FG_INPUT_ROW_SOURCE_H
#define FG_INPUT_ROW_SOURCE_H

#include "base/selection.h"

typedef struct {
    void *context;
    uint64_t count;
    uint32_t crc32; /* of all that decides the rows */

    /* Fills [count][latent_size]. It uses all threads itself. */
    fg_status (*read)(void *context, fg_range rows, float *values, fg_error *error);
} fg_row_source;

#endif
