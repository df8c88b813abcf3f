/* PyTorch's modules, by their names in the weights. The networks of diffusers are built from these in the
 * order of their `forward`. A failure stays in the tracer. */
#ifndef FG_IMPORT_DIFFUSERS_MODULE_H
#define FG_IMPORT_DIFFUSERS_MODULE_H

#include "import/diffusers/weights.h"
#include "import/trace/layers.h"

enum {
    FG_MAX_MODULE_CHANNELS = 1 << 15,
    FG_MAX_MODULE_SIDE = 1 << 13,
    FG_MAX_MODULE_LAYERS = 256,
    FG_MAX_LEVELS = 12, /* of resolution */
};

typedef struct {
    fg_tracer *tracer;
    fg_weights *weights;
    char name[128]; /* "down_blocks.0.resnets.1."; empty for the network itself */
} fg_module;

fg_module fg_submodule(const fg_module *parent, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Refuses a tensor that is absent, has another shape, or is not finite. */
fg_tensor fg_module_tensor(const fg_module *module, const char *name, fg_list shape);

/* The weight and the bias of a child. The bias has the weight's first side. */
fg_parameters fg_module_parameters(const fg_module *module, const char *child, fg_list shape, bool has_bias);

fg_tensor fg_module_linear(const fg_module *module, const char *child, fg_tensor sequence, int outputs);
fg_tensor fg_module_conv(const fg_module *module, const char *child, fg_tensor map, int outputs,
                         int kernel); /* keeps the sides */
fg_tensor fg_module_group_norm(const fg_module *module, const char *child, fg_tensor map, int groups,
                               double epsilon);

/* A linear layer whose outputs are `count` vectors [1, size] that modulate a map. The vectors with a bit in
 * `scales` get 1 added, through the bias. */
void fg_module_modulation(const fg_module *module, const char *child, fg_tensor condition, int size,
                          int count, unsigned scales, fg_tensor *vectors);

/* The row of a table that a number picks, as [1, size]. */
fg_tensor fg_module_embedding(const fg_module *module, const char *child, fg_tensor number, int rows,
                              int size);

/* diffusers' TimestepEmbedding: two linear layers with SiLU between them. */
fg_tensor fg_module_time_embedding(const fg_module *module, const char *child, fg_tensor sinusoids, int size);

/* diffusers' Attention, from the projections to the last linear layer, of a sequence with itself. `map` has
 * its sides as a map. */
fg_tensor fg_module_self_attention(const fg_module *module, fg_tensor sequence, fg_shape map, int heads,
                                   int head_size, bool has_bias);

#endif
