#include "backend/cpu/kernels.h"

#include "cpu/conv_direct.h"
#include "cpu/matmul.h"
#include "cpu/norm.h"
#include "cpu/plain.h"
#include "cpu/resize.h"
#include "cpu/strassen.h"
#include "cpu/winograd.h"

#include <stdlib.h>

enum {
    GROUP_VALUES = 1 << 18, /* in one step's maps, unless a single image has more */
    /* A step is large from about 20 microseconds on, several times the cost of a barrier. */
    LARGE_FLOPS = 1 << 21,
    LARGE_VALUES = 1 << 15,
    MIN_DIRECT_GROUP_OUTPUTS = 4,
    SPARSE_SCATTER_KERNEL = 5,
};

typedef struct fg_cpu_kernel {
    const char *name, *description;
    /* Why it cannot run the node: NULL if it can, "" if it is not meant for such a node. */
    const char *(*declines)(const fg_graph *graph, const fg_node *node);

    /* Set by a kernel that packs no weights. */
    size_t (*scratch_size)(const fg_node *node);
    void (*run)(const fg_cpu_call *call);

    /* Set by one that does. `prepare` allocates for them and may change the step's count; it returns false if
     * memory is short. */
    bool (*prepare)(const fg_graph *graph, const fg_conv *conv, fg_cpu_step *step);
    size_t (*weighted_scratch_size)(const fg_conv *conv, const fg_cpu_step *step);
    void (*pack)(const float *weights, const float *bias, const fg_conv *conv, const fg_cpu_step *step,
                 int threads);
    void (*weighted_run)(const fg_cpu_step *step, const fg_cpu_call *call);

    /* Set by one that has several forms: the suffix of this step's name, and why it has that form. */
    const char *(*variant)(const fg_cpu_step *step, const char **reason);
} fg_cpu_kernel;

/* Zeros come from ReLU, and survive nodes that only move or scale values. */
static bool has_sparse_input(const fg_graph *graph, const fg_node *node) {
    while ((node = fg_value_producer(graph, node->operands[FG_OPERAND_A].value))) {
        if (node->epilogue.activation.kind != FG_FUNCTION_NONE)
            return node->epilogue.activation.kind == FG_FUNCTION_RELU;
        if (node->op != FG_OP_RESIZE && node->op != FG_OP_GATHER)
            break;
    }
    return false;
}

/* The vector kernels read past a map's end, and only computed maps have spare floats there. */
static const char *constant_input_declines(const fg_graph *graph, const fg_node *node) {
    return fg_value_is_constant(graph, node->operands[FG_OPERAND_A].value) ? "its input is a constant" : NULL;
}

static const char *packing_declines(const fg_graph *graph, const fg_node *node) {
    if (!fg_node_has_weights(node))
        return "";
    if (!fg_node_has_constant_weights(graph, node))
        return "each image has weights of its own";
    return constant_input_declines(graph, node);
}

/* After ReLU, the scatter kernel skips more of a 5 x 5 transposed convolution than Winograd's form saves. */
static const char *winograd_declines(const fg_graph *graph, const fg_node *node) {
    const char *reason =
        node->op == FG_OP_DENSE || node->y.kernel * node->x.kernel == 1 ? "" : packing_declines(graph, node);
    if (reason)
        return reason;
    if (node->op == FG_OP_TCONV && node->y.kernel == SPARSE_SCATTER_KERNEL && has_sparse_input(graph, node))
        return "";
    fg_conv conv = fg_node_conv(node);
    return fg_winograd_declines(&conv);
}

static bool winograd_prepare(const fg_graph *graph, const fg_conv *conv, fg_cpu_step *step) {
    (void)graph;
    step->count = FG_MAX(step->count, fg_winograd_best_count(conv));
    return (step->weights = fg_allocate_lines(fg_winograd_packed_size(step->simd, conv)));
}

static size_t winograd_scratch_size(const fg_conv *conv, const fg_cpu_step *step) {
    (void)step;
    return fg_winograd_scratch_size(conv);
}

static void winograd_pack(const float *weights, const float *bias, const fg_conv *conv,
                          const fg_cpu_step *step, int threads) {
    (void)bias;
    fg_winograd_pack(step->simd, conv, weights, step->weights, threads);
}

static void winograd_run(const fg_cpu_step *step, const fg_cpu_call *call) {
    fg_winograd_run(call, step->weights);
}

/* On an ordinary convolution it beats the direct kernel only where it can skip zeros, or fill a vector with
 * the taps of a few channels. */
static const char *scatter_declines(const fg_graph *graph, const fg_node *node) {
    const char *reason = packing_declines(graph, node);
    if (reason)
        return reason;
    fg_conv conv = fg_node_conv(node);
    bool narrow = conv.out.channels < FG_LINE;
    if (node->op == FG_OP_CONV && (narrow ? conv.x.kernel == 1 : !has_sparse_input(graph, node)))
        return "";
    if ((size_t)graph->values[node->operands[FG_OPERAND_A].value].size != fg_shape_size(conv.in))
        return "its input is a part of a larger value";
    return fg_scatter_declines(&conv);
}

static bool scatter_prepare(const fg_graph *graph, const fg_conv *conv, fg_cpu_step *step) {
    if (!fg_scatter_create(&step->scatter, conv, has_sparse_input(graph, step->node)))
        return false;
    step->count = fg_scatter_best_count(&step->scatter);
    return true;
}

static size_t scatter_scratch_size(const fg_conv *conv, const fg_cpu_step *step) {
    (void)conv;
    return fg_scatter_scratch_size(&step->scatter, step->count);
}

static void scatter_pack(const float *weights, const float *bias, const fg_conv *conv,
                         const fg_cpu_step *step, int threads) {
    (void)conv;
    fg_scatter_pack(&step->scatter, weights, bias, threads);
}

static void scatter_run(const fg_cpu_step *step, const fg_cpu_call *call) {
    fg_scatter_run(&step->scatter, call);
}

static const char *scatter_variant(const fg_cpu_step *step, const char **reason) {
    *reason = step->scatter.sparse ? "skips the zeros that ReLU leaves" : "its input does not come from ReLU";
    return step->scatter.sparse ? "_sparse" : "_dense";
}

static const char *strassen_declines(const fg_graph *graph, const fg_node *node) {
    fg_conv conv = fg_node_conv(node);
    return node->op == FG_OP_CONV && fg_strassen_takes(&conv) ? packing_declines(graph, node) : "";
}

static bool strassen_prepare(const fg_graph *graph, const fg_conv *conv, fg_cpu_step *step) {
    (void)graph;
    return (step->weights = fg_allocate_lines(fg_strassen_packed_size(conv)));
}

static size_t strassen_scratch_size(const fg_conv *conv, const fg_cpu_step *step) {
    return fg_strassen_scratch_size(conv, step->count);
}

static void strassen_pack(const float *weights, const float *bias, const fg_conv *conv,
                          const fg_cpu_step *step, int threads) {
    (void)bias;
    fg_strassen_pack(step->simd, conv, weights, step->weights, threads);
}

static void strassen_run(const fg_cpu_step *step, const fg_cpu_call *call) {
    fg_strassen_run(call, step->weights);
}

static const char *strassen_variant(const fg_cpu_step *step, const char **reason) {
    if (fg_strassen_is_used(step->weights))
        return "";
    *reason = "its weights are too uneven for Strassen's sums";
    return "_off";
}

static const char *direct_declines(const fg_graph *graph, const fg_node *node) {
    const char *reason = packing_declines(graph, node);
    if (reason)
        return reason;
    fg_conv conv = fg_node_conv(node);
    bool narrow = conv.groups > 1 && conv.out.channels / conv.groups < MIN_DIRECT_GROUP_OUTPUTS;
    return narrow ? "its groups have too few channels for a matrix product" : NULL;
}

static bool direct_prepare(const fg_graph *graph, const fg_conv *conv, fg_cpu_step *step) {
    (void)graph;
    return (step->weights = fg_allocate_lines(fg_direct_packed_size(step->simd, conv)));
}

static size_t direct_scratch_size(const fg_conv *conv, const fg_cpu_step *step) {
    (void)step;
    return fg_direct_scratch_size(conv);
}

static void direct_pack(const float *weights, const float *bias, const fg_conv *conv, const fg_cpu_step *step,
                        int threads) {
    (void)bias, (void)threads;
    fg_direct_pack(step->simd, conv, weights, step->weights);
}

static void direct_run(const fg_cpu_step *step, const fg_cpu_call *call) {
    fg_shape out = fg_node_epilogue_shape(step->node);
    fg_direct_run(call, step->weights, (fg_rectangle){0, out.height, 0, out.width});
}

static const char *resize_declines(const fg_graph *graph, const fg_node *node) {
    return node->op == FG_OP_RESIZE || node->op == FG_OP_MAX_POOL ? constant_input_declines(graph, node) : "";
}

static const char *matmul_declines(const fg_graph *graph, const fg_node *node) {
    (void)graph;
    return node->op == FG_OP_MATMUL || node->op == FG_OP_ATTENTION ? NULL : "";
}

static const char *norm_declines(const fg_graph *graph, const fg_node *node) {
    (void)graph;
    return node->op == FG_OP_GROUP_NORM ? NULL : "";
}

static const char *layer_norm_declines(const fg_graph *graph, const fg_node *node) {
    (void)graph;
    return node->op == FG_OP_LAYER_NORM ? NULL : "";
}

/* Fastest first. The last takes every node that is left. */
static const fg_cpu_kernel kernels[] = {
    {.name = "winograd",
     .description = "tiles of 4 x 4 outputs, with a quarter to a half of the products",
     .declines = winograd_declines,
     .prepare = winograd_prepare,
     .weighted_scratch_size = winograd_scratch_size,
     .pack = winograd_pack,
     .weighted_run = winograd_run},
    {.name = "scatter",
     .declines = scatter_declines,
     .prepare = scatter_prepare,
     .weighted_scratch_size = scatter_scratch_size,
     .pack = scatter_pack,
     .weighted_run = scatter_run,
     .variant = scatter_variant},
    {.name = "strassen",
     .description = "a matrix product in 49 of its 64 parts",
     .declines = strassen_declines,
     .prepare = strassen_prepare,
     .weighted_scratch_size = strassen_scratch_size,
     .pack = strassen_pack,
     .weighted_run = strassen_run,
     .variant = strassen_variant},
    {.name = "direct",
     .description = "a matrix product",
     .declines = direct_declines,
     .prepare = direct_prepare,
     .weighted_scratch_size = direct_scratch_size,
     .pack = direct_pack,
     .weighted_run = direct_run},
    {.name = "separable",
     .description = "along the height, then along the width",
     .declines = resize_declines,
     .scratch_size = fg_resize_scratch_size,
     .run = fg_resize_run},
    {.name = "matmul",
     .description = "a block of rows at a time",
     .declines = matmul_declines,
     .scratch_size = fg_matmul_scratch_size,
     .run = fg_matmul_run},
    {.name = "norm",
     .description = "two passes over the map",
     .declines = norm_declines,
     .scratch_size = fg_norm_scratch_size,
     .run = fg_norm_run},
    {.name = "layer_norm",
     .description = "a pixel at a time",
     .declines = layer_norm_declines,
     .scratch_size = fg_layer_norm_scratch_size,
     .run = fg_layer_norm_run},
    {.description = "one pass over the map", .scratch_size = fg_plain_scratch_size, .run = fg_plain_run},
};

bool fg_cpu_step_create(const fg_graph *graph, const fg_node *node, const fg_simd *simd, fg_cpu_step *step) {
    size_t values = FG_MAX(fg_shape_size(node->in), fg_shape_size(node->out));
    *step = (fg_cpu_step){.node = node,
                          .simd = simd,
                          .kernel = kernels,
                          .count = FG_CEIL_DIV(GROUP_VALUES, fg_shape_size(node->out)),
                          .is_large = !fg_node_is_source(node) &&
                                      (values >= LARGE_VALUES || fg_node_flops(node) >= LARGE_FLOPS)};
    for (const char *reason; step->kernel->declines && (reason = step->kernel->declines(graph, node));
         step->kernel++)
        step->declined = *reason ? reason : step->declined;
    fg_conv conv = fg_node_conv(node);
    return !step->kernel->prepare || step->kernel->prepare(graph, &conv, step);
}

void fg_cpu_step_free(fg_cpu_step *step) {
    fg_scatter_free(&step->scatter);
    free(step->weights);
}

size_t fg_cpu_step_scratch_size(const fg_cpu_step *step) {
    fg_conv conv = fg_node_conv(step->node);
    const fg_cpu_kernel *kernel = step->kernel;
    return kernel->run ? kernel->scratch_size(step->node) : kernel->weighted_scratch_size(&conv, step);
}

bool fg_cpu_step_pack(const fg_network *network, const fg_cpu_step *step, int threads) {
    if (!step->kernel->pack)
        return true;
    const fg_node *node = step->node;
    fg_conv conv = fg_node_conv(node);
    fg_array weights = fg_network_constant(network, node->operands[FG_OPERAND_B]);
    float *widened = NULL;
    if (weights.type != FG_FLOAT32) {
        if (!(widened = malloc(fg_conv_weight_count(&conv) * sizeof *widened)))
            return false;
        fg_array_widen(weights, fg_conv_weight_count(&conv), widened);
    }
    fg_operand bias = node->operands[FG_OPERAND_BIAS];
    step->kernel->pack(widened ? widened : weights.data,
                       bias.value ? fg_network_constant(network, bias).data : NULL, &conv, step, threads);
    free(widened);
    return true;
}

void fg_cpu_step_run(const fg_cpu_step *step, const fg_cpu_call *call) {
    if (step->kernel->run)
        step->kernel->run(call);
    else
        step->kernel->weighted_run(step, call);
}

void fg_cpu_step_explain(const fg_cpu_step *step, fg_kernel_choice *choice) {
    const fg_cpu_kernel *kernel = step->kernel;
    const char *reason = step->declined ? step->declined : kernel->description;
    const char *variant = kernel->variant ? kernel->variant(step, &reason) : "";
    if (kernel->name)
        snprintf(choice->kernel, sizeof choice->kernel, "%s%s_%s", kernel->name, variant, step->simd->name);
    else
        snprintf(choice->kernel, sizeof choice->kernel, "%s_plain", fg_op_name(step->node->op));
    snprintf(choice->reason, sizeof choice->reason, "%s", reason);
}
