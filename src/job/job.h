/* One job, as `generate` and the course's form run it on every rank: prepare, run, close. */
#ifndef FG_JOB_JOB_H
#define FG_JOB_JOB_H

#include "base/json.h"
#include "cluster/gather.h"
#include "cluster/parameters.h"
#include "job/devices.h"
#include "job/inputs.h"
#include "job/outputs.h"
#include "metrics/options.h"

/* What scores a job's images while they are made. Each function gets the context of `features`. */
typedef struct {
    fg_feature_sink features;
    const fg_score_options *options;
    /* On rank 0. The first reads the reference and the feature network, before the outputs are opened, so
     * that none replaces them. The second then adds that network to the job's model. */
    fg_status (*open_inputs)(void *context, fg_job *job, fg_error *error);
    fg_status (*extend_model)(void *context, fg_job *job, fg_error *error);
    /* On every rank, before the first image and after the last. Each gives all ranks the same status. */
    fg_status (*begin)(void *context, fg_job *job, fg_error *error);
    fg_status (*finish)(void *context, fg_job *job, fg_error *error);
    /* Adds its members to the summary of a job that is complete. */
    void (*write_json)(void *context, fg_json *json);
} fg_job_scoring;

typedef struct {
    fg_input_settings input;
    fg_output_options output;
    fg_device_settings device;
    const fg_job_scoring *scoring; /* may be NULL */
    const char *trace;             /* the file for a timeline, or NULL */
    bool timed;                    /* devices measure their copies even without a trace */
    bool for_course;               /* the course's formats, and all images arrive before any is written */
} fg_job_settings;

/* Told on rank 0 how many images all ranks have written, and how many images' worth of work they have done.
 */
typedef void fg_progress_function(void *context, uint64_t written, double computed);

struct fg_job {
    const fg_job_settings *settings;
    fg_resources resources;
    fg_model model;
    fg_parameters parameters;
    fg_job_inputs inputs;
    fg_job_outputs outputs;
    fg_shard_plan plan;   /* only rank 0 has `shards` */
    uint64_t image_count; /* still to be made */

    fg_engine *engine;
    fg_gather *gather;
    fg_trace *trace;
    fg_atomic_file trace_file; /* on rank 0 */

    fg_range *ranges; /* scratch: where a chunk's images lie */
    size_t range_capacity;
    fg_progress_function *progress;
    void *progress_context;
    fg_pipeline_result result;
    double started_at, loading_at, computing_at, finished_at;
};

/* Every rank calls these three, and all get the same status. */

/* Opens the files and loads the devices. The settings must outlive the job. */
fg_status fg_job_prepare(fg_job *job, const fg_job_settings *settings, fg_error *error);

/* Makes and writes the images, and then the trace. */
fg_status fg_job_run(fg_job *job, fg_progress_function *progress, void *context, fg_error *error);

/* Also after a failure. */
void fg_job_close(fg_job *job);

#endif
