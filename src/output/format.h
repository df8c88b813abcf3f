/* An output format. A new one is a file that defines its fg_format, and an entry in job.c. */
#ifndef FG_OUTPUT_FORMAT_H
#define FG_OUTPUT_FORMAT_H

#include "output/sink.h"

typedef enum {
    FG_HOLDS_BYTES,
    FG_HOLDS_FLOATS,
    FG_HOLDS_DTYPE, /* as --dtype says */
} fg_format_content;

/* Of one file. Where the size depends on the pixels, the two differ. */
typedef struct {
    double least_bytes, likely_bytes;
} fg_size_estimate;

struct fg_format {
    const char *ending;
    fg_format_content content;
    bool raw; /* its cost is the writing, not the encoding */

    /* Refuses a file of `count` images that cannot work. The caller puts the path before the message. */
    fg_status (*measure)(const fg_output_job *job, uint64_t count, fg_size_estimate *size, fg_error *error);

    fg_status (*begin)(fg_sink *sink, fg_error *error); /* may be NULL */

    /* Takes the next images, of the job's arriving type. */
    fg_status (*write)(fg_sink *sink, fg_crew crew, fg_images images, fg_error *error);

    fg_status (*finish)(fg_sink *sink, fg_crew crew, fg_error *error); /* may be NULL */
};

extern const fg_format fg_text_format, fg_npy_format, fg_npz_format, fg_tar_format, fg_folder_format,
    fg_png_format, fg_bmp_format;

static inline fg_dtype fg_format_dtype(const fg_format *format, const fg_output_options *options) {
    if (format->content == FG_HOLDS_DTYPE)
        return options->dtype;
    return format->content == FG_HOLDS_FLOATS ? FG_DTYPE_FLOAT32 : FG_DTYPE_UINT8;
}

#endif
