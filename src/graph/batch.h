/* The images that are made together, and what a network's source nodes read of them. */
#ifndef FG_GRAPH_BATCH_H
#define FG_GRAPH_BATCH_H

#include "graph/model.h"

/* The arrays are host memory and stay valid until the batch is finished. */
typedef struct {
    size_t count;
    const float *latents;    /* [count][row_size]; NULL, without named inputs: made from `seeding` */
    const int32_t *labels;   /* [count], each below class_count; NULL: the image's index modulo the classes */
    uint64_t first;          /* the first image's index: for seeded latents, default labels and messages */
    fg_seeding seeding;      /* its seed also draws the model's noise */
    const uint64_t *indices; /* [count]; NULL: they follow `first` */
    float *features;         /* takes the model's features, as [count][their size]; may be NULL */
    bool untimed; /* `wait` will not ask for times, so that even a timed device may overlap its layers */
} fg_batch;

static inline uint64_t fg_batch_index(const fg_batch *batch, size_t position) {
    return batch->indices ? batch->indices[position] : batch->first + position;
}

/* The value of a source node for the image at `position` of the batch. Not for VARIABLE, whose values the
 * caller holds. */
void fg_source_values(const fg_model *model, const fg_invocation *invocation, const fg_node *node,
                      const fg_batch *batch, size_t position, float *out);

/* The failure of an image in which this invocation left NaN or infinity. */
fg_status fg_batch_not_finite(const fg_model *model, const fg_invocation *invocation, const fg_batch *batch,
                              size_t position, fg_error *error);

#endif
