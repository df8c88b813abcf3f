/* The output options, checked and worked out. Every part of this folder reads them, and none changes them. */
#ifndef FG_OUTPUT_CONFIG_H
#define FG_OUTPUT_CONFIG_H

#include "base/selection.h"
#include "output/class_names.h"
#include "output/target.h"

enum {
    FG_IMAGE_NAME_BYTES = 48 + FG_MAX_CLASS_NAME_BYTES, /* with the folder of its class */
};

struct fg_output_config {
    fg_output_options options; /* `shard_size` is 0 if there are no names */
    fg_output_needs needs;
    fg_target targets[FG_MAX_TARGETS];
    size_t target_count;
    fg_shape image;       /* as the files store it */
    fg_selection numbers; /* in the images' names */
    fg_class_names classes;
    int name_digits, class_digits;
};

fg_status fg_output_config_make(const fg_output_options *options, fg_output_config *config, fg_error *error);
void fg_output_config_free(fg_output_config *config); /* safe on all zero */

/* The size of one image as a device delivers it, before any encoding. */
static inline size_t fg_output_arriving_bytes(const fg_output_config *config) {
    return fg_shape_size(config->options.image) * fg_dtype_bytes(config->needs.dtype);
}

/* Tells apart the runs that fill one folder at the same time. */
static inline uint64_t fg_output_run_number(const fg_output_config *config) {
    return config->options.shard_size ? 0 : fg_selection_at(&config->numbers, 0).first;
}

/* The digits in the names of a run whose largest number is this. */
int fg_output_name_digits(uint64_t largest_number);

/* Writes "000000777.png", and returns the place of its closing zero. */
char *fg_output_image_name(const fg_output_config *config, uint64_t position, const char *ending, char *name);

/* The image's path within a folder: its name, after "07/" or "07-horse/" if there are folders for the
 * classes. */
void fg_output_image_path(const fg_output_config *config, uint64_t position, int32_t label,
                          char path[FG_IMAGE_NAME_BYTES]);

/* Adds what decides this output's bytes, but for the number of images. Other outputs have no say in it, so
 * that a resumed run may add or drop one. */
void fg_output_describe(const fg_output_config *config, const fg_target *target, fg_settings *settings);

#endif
