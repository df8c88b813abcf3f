/* The devices of all ranks, as the program reports them. */
#ifndef FG_JOB_DEVICE_REPORT_H
#define FG_JOB_DEVICE_REPORT_H

#include "base/json.h"
#include "cluster/node.h"
#include "runtime/engine.h"

typedef struct {
    int rank, threads, local_cores;
    char host[64], label[16];
    bool is_gpu, shares_memory;
    fg_device_info info;
    size_t batch;
    uint64_t images;
    uint64_t repeated_invocations; /* as in fg_device_progress */
    fg_device_seconds seconds;
} fg_reported_device;

typedef struct {
    int count;
    fg_reported_device *entries; /* NULL but on rank 0, which frees them */
} fg_device_report;

/* Every rank calls it, once its engine has reserved. */
fg_device_report fg_device_report_collect(const fg_resources *resources, fg_engine *engine);

/* A line for each device. */
void fg_device_report_print(const fg_device_report *report, FILE *stream);

/* The member "devices". `with_work` adds what each one did. */
void fg_device_report_write(const fg_device_report *report, bool with_work, fg_json *json);

#endif
