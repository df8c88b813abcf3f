/* A model planned for the CPU: a kernel for each node, packed weights, and each thread's memory.
 *
 * A thread takes a group of images through the model's whole list, so threads never wait for each other.
 * Early nodes have large weights and small maps, and take the group at once. Later ones take fewer images at
 * a time, and each such part goes on to the end while it is still in the cache.
 *
 * Images that are too few to keep the threads busy are made by all threads together, as a team: they share
 * each large node and wait for each other after it. */
#ifndef FG_BACKEND_CPU_PLAN_H
#define FG_BACKEND_CPU_PLAN_H

#include "backend/cpu/kernels.h"
#include "backend/memory_plan.h"

typedef struct {
    char *arena; /* the maps of whichever network runs; NULL if the thread only helps in the team, which uses
                    the first arena */
    float *scratch;
    size_t *firsts;  /* for each step, the position in the batch of the first image that its buffer holds */
    double *seconds; /* spent in each step, on a timed plan */
} fg_cpu_worker;

typedef struct {
    const fg_model *model;
    fg_device_options options; /* with `threads` filled in */
    bool has_large_steps;
    size_t group; /* images that a thread takes through the list together */
    int step_count;
    fg_cpu_step *steps;                     /* one for each node, network after network */
    int first_steps[FG_MAX_NETWORKS + 1];   /* of each network, and then the count */
    fg_live_range *buffers;                 /* each step's output */
    float *variables[FG_MAX_VARIABLES + 1]; /* each for the whole batch */
    int worker_count, arena_count;
    fg_cpu_worker *workers; /* one for each thread */
} fg_cpu_plan;

enum {
    FG_CPU_GROUPS_PER_THREAD =
        4, /* in the fastest batch, so that a thread that is held up delays the rest less */
};

/* Free the plan whether or not these succeed. */
fg_status fg_cpu_plan_create(fg_cpu_plan *plan, const fg_model *model, const fg_device_options *options,
                             fg_batch_limits *limits, fg_error *error);
fg_status fg_cpu_plan_reserve(fg_cpu_plan *plan, size_t batch, fg_error *error);
fg_status fg_cpu_plan_pack(const fg_cpu_plan *plan, fg_error *error);
void fg_cpu_plan_free(fg_cpu_plan *plan);

/* run.c: makes the batch's images, with the statuses of a backend's `wait`. */
fg_status fg_cpu_plan_run(const fg_cpu_plan *plan, const fg_batch *batch, void *images, fg_error *error);

#endif
