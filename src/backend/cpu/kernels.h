/* The table of the CPU's kernels. A node gets the first that does not decline it. */
#ifndef FG_BACKEND_CPU_KERNELS_H
#define FG_BACKEND_CPU_KERNELS_H

#include "backend/backend.h"
#include "cpu/scatter.h"

/* A node with its kernel. */
typedef struct {
    const fg_node *node;
    const fg_simd *simd;
    const struct fg_cpu_kernel *kernel;
    const char *declined; /* why the last faster kernel that was meant for such a node did not take it */
    size_t count;         /* images at a time; never more than the step before */
    bool is_large;        /* sharing one image among threads saves more than waiting for them costs */
    float *weights;       /* packed for the Winograd or the direct kernel */
    fg_scatter scatter;
} fg_cpu_step;

/* Chooses the kernel and the best count. False if memory is short. Free the step either way. */
bool fg_cpu_step_create(const fg_graph *graph, const fg_node *node, const fg_simd *simd, fg_cpu_step *step);
void fg_cpu_step_free(fg_cpu_step *step);

/* In floats, for one thread and the step's count. */
size_t fg_cpu_step_scratch_size(const fg_cpu_step *step);

/* False if memory is short. */
bool fg_cpu_step_pack(const fg_network *network, const fg_cpu_step *step, int threads);

/* Any step but a source. */
void fg_cpu_step_run(const fg_cpu_step *step, const fg_cpu_call *call);

void fg_cpu_step_explain(const fg_cpu_step *step, fg_kernel_choice *choice);

#endif
