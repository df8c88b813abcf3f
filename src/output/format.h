/* An output format. A new one is a file in formats/ that defines its fg_format, and an entry in format.c. */
#ifndef FG_OUTPUT_FORMAT_H
#define FG_OUTPUT_FORMAT_H

#include "base/settings.h"
#include "output/options.h"

typedef struct fg_output_config fg_output_config;
typedef struct fg_sink fg_sink;
typedef struct fg_images fg_images;
typedef struct fg_task_buffers fg_task_buffers;

typedef enum {
    FG_HOLDS_BYTES,
    FG_HOLDS_FLOATS,
    FG_HOLDS_DTYPE, /* as the options say */
    FG_HOLDS_NO_PIXELS,
} fg_format_content;

/* The size of one file. The two figures differ where it depends on the pixels. */
typedef struct {
    double min_bytes, likely_bytes;
} fg_size_estimate;

/* Every function but `measure` may be NULL. */
typedef struct {
    const char *ending, *other_ending;
    fg_format_content content;
    unsigned traits;    /* FG_FORMAT_ bits */
    size_t state_bytes; /* of the sink's state, which starts as zeros */

    /* Refuses a file of `count` images that cannot work. The caller puts the path before the message. */
    fg_status (*measure)(const fg_output_config *config, uint64_t count, fg_size_estimate *size,
                         fg_error *error);

    /* Adds the options that change this format's bytes, for the manifest. */
    void (*describe)(const fg_output_options *options, fg_settings *settings);

    /* Turns a few images into buffers->output. It runs on any thread at any time, even before `begin`.
     * Without it, the images' values are appended as they are. */
    fg_status (*encode)(const fg_sink *sink, const fg_images *images, fg_task_buffers *buffers,
                        fg_error *error);

    /* The next three functions run one at a time, in the order of the file. `appended` follows each block of
     * images. */
    fg_status (*begin)(fg_sink *sink, fg_error *error);
    fg_status (*appended)(fg_sink *sink, const fg_images *images, const fg_task_buffers *buffers,
                          fg_error *error);
    fg_status (*finish)(fg_sink *sink, fg_error *error);

    /* For a format that does not treat its images one by one: takes the next images on the writer's thread,
     * and submits its own tasks, in place of `encode` and `appended`. */
    fg_status (*write)(fg_sink *sink, const fg_images *images, fg_error *error);

    /* Frees what the state holds, whether or not the file was finished. */
    void (*close)(fg_sink *sink);
} fg_format;

extern const fg_format fg_npy_format, fg_npz_format, fg_raw_format, fg_latents_format, fg_text_format,
    fg_tar_format, fg_zip_format, fg_folder_format, fg_png_format, fg_jpeg_format, fg_bmp_format,
    fg_apng_format;

/* By `ending` or, if that is NULL, by the name's own; failing that, by `default_ending`. */
fg_status fg_format_find(const char *name, const char *ending, const char *default_ending,
                         const fg_format **format, fg_error *error);

/* The type of the values that the format stores. */
static inline fg_dtype fg_format_dtype(const fg_format *format, const fg_output_options *options) {
    if (format->content == FG_HOLDS_DTYPE)
        return options->dtype;
    return format->content == FG_HOLDS_FLOATS ? FG_DTYPE_FLOAT32 : FG_DTYPE_UINT8;
}

#endif
