/* The table of the CPU's kernels. A node gets the first that does not decline it. */
#ifndef FG_BACKEND_CPU_KERNELS_H
#define FG_BACKEND_CPU_KERNELS_H

#include "backend/backend.h"
#include "cpu/plain.h"
#include "cpu/scatter.h"

typedef struct fg_cpu_kernel fg_cpu_kernel;

/* A node with its kernel. */
typedef struct {
    const fg_node *node;
    const fg_cpu_kernel *kernel;
    const char *declined; /* why the last faster kernel that was meant for such a node did not take it */
    size_t count;         /* images at a time; never more than the step before */
    size_t scratch_bytes; /* for each of those images */
    fg_scatter scatter;
} fg_cpu_step;

/* Some images' share of one step. */
typedef struct {
    const fg_model *model;
    const fg_simd *simd;
    const fg_batch *batch;
    size_t first, count;              /* positions in the batch */
    fg_cpu_operands operands;         /* the first image's */
    size_t strides[FG_OPERAND_COUNT]; /* from one image's operand to the next; 0 for a constant */
    float *out;
    void *scratch;
} fg_cpu_call;

struct fg_cpu_kernel {
    /* Why it cannot run the node: NULL if it can, "" if it is not meant for such a node. */
    const char *(*declines)(const fg_graph *graph, const fg_node *node);
    /* Sets the step's best count and its scratch memory, and allocates for its weights. False if memory is
     * short. */
    bool (*prepare)(const fg_graph *graph, fg_cpu_step *step);
    void (*pack)(const fg_model *model, const fg_cpu_step *step, int threads); /* may be NULL */
    void (*run)(const fg_cpu_step *step, const fg_cpu_call *call);
    void (*explain)(const fg_cpu_step *step, const fg_simd *simd, fg_kernel_choice *choice);
};

/* False if memory is short. Free the step either way. */
bool fg_cpu_step_create(const fg_graph *graph, const fg_node *node, fg_cpu_step *step);
void fg_cpu_step_free(fg_cpu_step *step);

#endif
