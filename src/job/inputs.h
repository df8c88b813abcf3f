/* A job's model, latents and labels. */
#ifndef FG_JOB_INPUTS_H
#define FG_JOB_INPUTS_H

#include "base/selection.h"
#include "images/image_rows.h"
#include "input/latents.h"
#include "output/input_names.h"
#include "runtime/device_queue.h"
#include "sampler/options.h"

#include <limits.h>

enum {
    FG_NOT_GIVEN = -1,
};

/* What the user did not give is NULL or 0, unless a default is noted. */
typedef struct {
    const char *model; /* NULL: the bundled network */
    double range[2];
    int image_shape[3];
    int latent_shape[FG_MAX_AXES]; /* up to the first 0 */
    const char *model_output;
    int class_count;
    fg_named_inputs inputs;
    fg_sampler_options sampler;
    bool wants_fingerprint; /* not the user's: fg_inputs_open sets it for a job with manifests */

    const char *images;
    double input_range[2];
    int crop;
    int image_sides[3]; /* not the user's: those of the images, for a model that leaves its input's sides
                           symbolic */

    const char *latents, *indices, *labels;
    bool numpy_seeds; /* `indices` is the list of --seeds */
    uint64_t count, first, seed, interpolate;
    int interpolation; /* fg_interpolation */
    bool loop, every_class;
    int distribution; /* fg_distribution; default FG_NOT_GIVEN */
    int label;        /* default FG_NOT_GIVEN */
    double truncate;  /* default 1 */
} fg_input_settings;

typedef struct {
    char model_path[PATH_MAX]; /* on rank 0 */
    fg_latent_options options; /* on every rank */
    fg_latents *latents;       /* NULL on a rank that must ask rank 0 for its rows */
    fg_image_rows images;      /* on rank 0 */
    fg_input_names names;      /* that the outputs keep; may be empty */
} fg_job_inputs;

typedef struct fg_job fg_job;

/* Reads the model that the settings name, and prints its notes. `path` gets the file's name. The caller frees
 * the model, also after a failure. */
fg_status fg_inputs_read_model(const fg_input_settings *settings, fg_model *model, char path[PATH_MAX],
                               fg_error *error);

/* The same, with the `scaling_factor` of fg_model_assemble. */
fg_status fg_inputs_assemble_model(const fg_input_settings *settings, fg_model *model, char path[PATH_MAX],
                                   double *scaling_factor, fg_error *error);

/* On rank 0: reads job->model, opens the latents and labels, and confirms a range that is only a guess. */
fg_status fg_inputs_open(fg_job *job, fg_error *error);

/* Every rank calls it, and all get the same status. Ranks that write get rank 0's `names`. */
fg_status fg_inputs_share_names(fg_job *job, fg_error *error);

/* On the other ranks, once they have job->model without its parameters. They read no files. */
fg_status fg_inputs_open_without_files(fg_job *job, fg_error *error);

/* Adds the options and files that decide the images, but for the model's file. On rank 0. */
void fg_inputs_describe(const fg_job *job, fg_settings *settings);

/* Both of these need job->inputs.latents. The ranges hold positions in the job, and are short, so that
 * threads can share them. */

/* Fills every array that is not NULL. */
fg_status fg_inputs_fill_rows(const fg_job *job, const fg_range *ranges, size_t range_count, fg_rows rows,
                              fg_error *error);

/* Completes the slot's batch, which has its count and seeding, with no more rows than a device needs. The
 * slot gets the labels of a conditional model in any case, for the outputs. */
fg_status fg_inputs_fill_slot(const fg_job *job, const fg_range *ranges, size_t range_count, fg_slot *slot,
                              fg_error *error);

void fg_inputs_close(fg_job_inputs *inputs);

#endif
