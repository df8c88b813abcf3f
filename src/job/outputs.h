/* A job's output files. */
#ifndef FG_JOB_OUTPUTS_H
#define FG_JOB_OUTPUTS_H

#include "base/words.h"
#include "output/outputs.h"

typedef enum {
    FG_WRITE_ROOT,
    FG_WRITE_RANKS,
} fg_write_mode;

typedef enum {
    FG_STREAM_NPY,
    FG_STREAM_TAR,
    FG_STREAM_RAW,
} fg_stream_format;

/* What the user did not give is NULL, false or 0, unless a default is noted. */
typedef struct {
    fg_words names;
    const char *save_latents;
    int dtype;    /* fg_dtype */
    int quantize; /* fg_quantize_rule */
    int write;    /* fg_write_mode */
    int format;   /* fg_stream_format; default FG_NOT_GIVEN */
    int encoding; /* fg_encoding_kind */
    int quality;
    fg_sheet_layout sheet;
    double frames_per_second;
    bool rgb, class_folders, with_latents;
    uint64_t shard_size;
    bool resume, mix_arithmetic, flush, discard;
} fg_output_settings;

typedef struct {
    fg_output_options options;
    fg_output_needs needs;
    fg_pixel_format pixels; /* in which images leave the devices */
    fg_outputs *files;      /* on rank 0 */
} fg_job_outputs;

typedef struct fg_job fg_job;

/* Those options that need neither the model nor the latents. */
fg_output_options fg_output_options_for(const fg_output_settings *settings);

/* On every rank, before any file is read. */
fg_status fg_job_check_outputs(fg_job *job, fg_error *error);

/* On every rank, once it has the model and the number of images. Completes `options` and `pixels`. */
fg_status fg_job_describe_outputs(fg_job *job, uint64_t image_count, fg_error *error);

/* On rank 0, after that. */
fg_status fg_job_open_outputs(fg_job *job, fg_error *error);

#endif
