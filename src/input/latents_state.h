/* What latents_open.c finds out and latents_fill.c uses. */
#ifndef FG_INPUT_LATENTS_STATE_H
#define FG_INPUT_LATENTS_STATE_H

#include "input/latents.h"
#include "input/table.h"

/* What a file of labels or of a named input has a row for. */
typedef enum {
    FG_SAME_FOR_ALL, /* also where there is no file */
    FG_FOR_EACH_FILE_ROW,
    FG_FOR_EACH_SOURCE,
    FG_FOR_EACH_IMAGE,
} fg_row_match;

typedef struct {
    fg_table table;
    fg_row_match match;
} fg_matched_table;

struct fg_latents {
    fg_latent_options options;
    const fg_model *model;
    fg_selection sources;
    fg_table file;
    fg_matched_table labels, inputs[FG_MAX_INPUTS];
    float common_row[]; /* [row_size], of which the inputs that are the same for all images are set */
};

#endif
