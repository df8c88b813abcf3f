/* The names of a model's classes: those of a text file with a line for each, or else the model's own. */
#ifndef FG_OUTPUT_CLASS_NAMES_H
#define FG_OUTPUT_CLASS_NAMES_H

#include "output/options.h"

/* All zero is none. */
typedef struct {
    fg_class_name *names;
    uint32_t crc;
} fg_class_names;

/* The caller frees `names`, also after a failure. */
fg_status fg_class_names_choose(const fg_output_options *options, fg_class_names *classes, fg_error *error);

#endif
