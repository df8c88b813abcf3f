/* The course's network.bin: the float32 arrays of one fixed architecture, with no header. */
#ifndef FG_IMPORT_COURSE_H
#define FG_IMPORT_COURSE_H

#include "graph/model.h"

enum {
    FG_COURSE_BYTES = 20549132,
};

/* Fills a zeroed model from the FG_COURSE_BYTES of a file. The caller frees it, also on failure. */
fg_status fg_course_read(const float *values, fg_model *model, fg_error *error);

#endif
