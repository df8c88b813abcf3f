/* One job, as `generate` and the course's form run it on every rank: prepare, run, close. */
#ifndef FG_JOB_JOB_H
#define FG_JOB_JOB_H

#include "cluster/gather.h"
#include "cluster/parameters.h"
#include "job/devices.h"
#include "job/inputs.h"
#include "job/outputs.h"

typedef struct {
    fg_input_settings input;
    fg_output_settings output;
    fg_device_settings device;
    const char *trace; /* the file for a timeline, or NULL */
    bool timed;        /* devices measure their copies even without a trace */
    bool for_course;   /* the course's formats, and all images arrive before any is written */
} fg_job_settings;

/* Told on rank 0 how many images have been written. */
typedef void fg_progress_function(void *context, uint64_t done);

struct fg_job {
    const fg_job_settings *settings;
    fg_resources resources;
    fg_model model;
    fg_parameters parameters;
    fg_job_inputs inputs;
    fg_job_outputs outputs;
    fg_plan plan;         /* only rank 0 has `shards` */
    uint64_t image_count; /* still to be made */

    fg_engine *engine;
    fg_gather *gather;
    bool defers_writing;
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
