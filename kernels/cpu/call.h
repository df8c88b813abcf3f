/* What a CPU kernel is given: one node, for a few images. */
#ifndef FG_CPU_CALL_H
#define FG_CPU_CALL_H

#include "shared/node.h"

typedef struct {
    const fg_node *node;
    const struct fg_simd *simd;
    size_t count;                            /* images */
    const float *operands[FG_OPERAND_COUNT]; /* of the first image; NULL where the node has none */
    size_t strides[FG_OPERAND_COUNT];        /* from one image to the next; 0 for a constant */
    float *out;                              /* [count][height][width][channels] */
    float *scratch;                          /* this thread's own */

    /* `threads` threads make the same call at once, and each writes its own part of the output. */
    size_t thread, threads;
} fg_cpu_call;

typedef struct {
    size_t first, end;
} fg_index_range;

static inline const float *fg_call_operand(const fg_cpu_call *call, fg_operand_slot slot, size_t image) {
    return call->operands[slot] ? call->operands[slot] + image * call->strides[slot] : NULL;
}

/* Part `index` of `size` items that are cut into `parts` nearly equal parts. */
static inline fg_index_range fg_part_of(size_t size, size_t index, size_t parts) {
    return (fg_index_range){size * index / parts, size * (index + 1) / parts};
}

static inline fg_index_range fg_call_part(const fg_cpu_call *call, size_t size) {
    return fg_part_of(size, call->thread, call->threads);
}

/* plain.c: an activation by the formula of shared/function.h. */
float fg_activate(fg_function activation, float x);

#endif
