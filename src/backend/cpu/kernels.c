#include "backend/cpu/kernels.h"

#include "backend/sources.h"

enum {
    GROUP_VALUES = 1 << 18, /* in one step's maps, unless a single image has more */
};

static void operands_of_image(const fg_cpu_call *call, size_t image, fg_cpu_operands operands) {
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
        operands[slot] = call->operands[slot] + image * call->strides[slot];
}

/* Zeros come from ReLU, and survive nodes that only move values. */
static bool has_sparse_input(const fg_graph *graph, const fg_node *node) {
    while ((node = fg_value_producer(graph, node->operands[FG_OPERAND_A].value))) {
        if (node->epilogue.activation.kind != FG_FUNCTION_NONE)
            return node->epilogue.activation.kind == FG_FUNCTION_RELU;
        if (node->op != FG_OP_RESIZE && node->op != FG_OP_GATHER)
            break;
    }
    return false;
}

static const char *scatter_declines(const fg_graph *graph, const fg_node *node) {
    if (!fg_node_has_weights(node))
        return "";
    if (!fg_value_is_constant(graph, node->operands[FG_OPERAND_B].value))
        return "each image has weights of its own";
    fg_conv conv = fg_node_conv(node);
    return fg_scatter_declines(&conv);
}

static bool scatter_prepare(const fg_graph *graph, fg_cpu_step *step) {
    fg_conv conv = fg_node_conv(step->node);
    if (!fg_scatter_create(&step->scatter, &conv, has_sparse_input(graph, step->node)))
        return false;
    step->count = fg_scatter_best_count(&step->scatter);
    step->scratch_bytes = fg_scatter_scratch_bytes(&step->scatter);
    return true;
}

static void scatter_pack(const fg_model *model, const fg_cpu_step *step, int threads) {
    const fg_node *node = step->node;
    fg_scatter_pack(
        &step->scatter, fg_model_constant(model, node->operands[FG_OPERAND_B]),
        fg_node_has(node, FG_OPERAND_BIAS) ? fg_model_constant(model, node->operands[FG_OPERAND_BIAS]) : NULL,
        threads);
}

/* Its constant scale is in the weights, so the epilogue goes on after the bias. */
static void scatter_run(const fg_cpu_step *step, const fg_cpu_call *call) {
    const fg_node *node = step->node;
    bool plain = fg_node_is_plain(node);
    fg_scatter_run(&step->scatter, call->simd,
                   plain ? node->epilogue.activation : (fg_function){FG_FUNCTION_NONE, 0, 0}, call->scratch,
                   call->count, call->operands[FG_OPERAND_A], call->out);
    for (size_t image = 0; !plain && image < call->count; image++) {
        fg_cpu_operands operands;
        operands_of_image(call, image, operands);
        float *out = call->out + image * fg_shape_size(node->out);
        fg_plain_epilogue(node, FG_OPERAND_IMAGE_SCALE, call->simd, operands, out, out);
    }
}

static void scatter_explain(const fg_cpu_step *step, const fg_simd *simd, fg_kernel_choice *choice) {
    bool sparse = step->scatter.sparse;
    snprintf(choice->kernel, sizeof choice->kernel, "scatter_%s_%s", sparse ? "sparse" : "dense", simd->name);
    snprintf(choice->reason, sizeof choice->reason,
             sparse ? "skips the zeros that ReLU leaves" : "its input does not come from ReLU");
}

static const char *plain_declines(const fg_graph *graph, const fg_node *node) {
    (void)graph, (void)node;
    return NULL;
}

static bool plain_prepare(const fg_graph *graph, fg_cpu_step *step) {
    (void)graph;
    step->count = FG_CEIL_DIV(GROUP_VALUES, fg_shape_size(step->node->out));
    step->scratch_bytes = fg_plain_scratch(step->node) * sizeof(float);
    return true;
}

static void plain_run(const fg_cpu_step *step, const fg_cpu_call *call) {
    for (size_t image = 0; image < call->count; image++) {
        fg_cpu_operands operands;
        operands_of_image(call, image, operands);
        float *out = call->out + image * fg_shape_size(step->node->out);
        if (step->node->op <= FG_OP_NOISE)
            fg_source_values(call->model, step->node, call->batch, call->first + image, out);
        else
            fg_plain_node(step->node, call->simd, operands, call->scratch, out);
    }
}

static void plain_explain(const fg_cpu_step *step, const fg_simd *simd, fg_kernel_choice *choice) {
    (void)simd;
    snprintf(choice->kernel, sizeof choice->kernel, "%s_plain", fg_op_name(step->node->op));
    snprintf(choice->reason, sizeof choice->reason, "%s",
             step->declined ? step->declined : "one pass over the map");
}

/* Fastest first. The last takes every node. */
static const fg_cpu_kernel kernels[] = {
    {.declines = scatter_declines,
     .prepare = scatter_prepare,
     .pack = scatter_pack,
     .run = scatter_run,
     .explain = scatter_explain},
    {.declines = plain_declines, .prepare = plain_prepare, .run = plain_run, .explain = plain_explain},
};

bool fg_cpu_step_create(const fg_graph *graph, const fg_node *node, fg_cpu_step *step) {
    *step = (fg_cpu_step){.node = node, .kernel = kernels};
    for (const char *reason; (reason = step->kernel->declines(graph, node)); step->kernel++)
        step->declined = *reason ? reason : step->declined;
    return step->kernel->prepare(graph, step);
}

void fg_cpu_step_free(fg_cpu_step *step) {
    fg_scatter_free(&step->scatter);
}
