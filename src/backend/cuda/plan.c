#include "backend/cuda/plan.h"

#include <stdlib.h>

enum {
    MIN_HALF_CHANNELS = 16, /* a map with fewer is cheap in float32, and is usually the image */
};

static fg_status limit_family(const fg_device_options *options, fg_family *family, fg_error *error) {
    static const char *const names[] = {"fp32", "mma", "split", "sm90"};
    if (options->precision == FG_PRECISION_FP32)
        *family = FG_FAMILY_FP32;
    if (!options->kernels)
        return FG_OK;
    for (size_t i = 0; i < FG_LENGTH(names); i++)
        if (strcmp(options->kernels, names[i]) == 0) {
            *family = FG_MIN(*family, (fg_family)i);
            return FG_OK;
        }
    return FG_FAIL(error, FG_BAD_INPUT,
                   "kernels '%s' are unknown on a GPU (expected sm90, split, mma or fp32)", options->kernels);
}

/* A dense layer can share a map with a convolution only if no padding lies between its pixels. */
static fg_shape shape_for_dense(fg_shape shape) {
    return shape.channels % FG_PITCH_UNIT ? fg_shape_flat(shape) : shape;
}

/* The shape in which a node's kernel reads its input in a scheme. */
static fg_shape input_shape(const fg_graph *graph, const fg_node *node) {
    return node->op == FG_OP_DENSE
               ? shape_for_dense(fg_value_shape(graph, node->operands[FG_OPERAND_A].value))
               : node->in;
}

/* `fast` must be no worse than a framework's float16, which rounds after every operation. Winograd's form
 * rounds more than a direct one, so it is kept to layers where an epilogue has saved roundings. */
static bool saves_roundings(const fg_graph *graph, const fg_node *node) {
    const fg_node *before = fg_value_producer(graph, node->operands[FG_OPERAND_A].value);
    return !fg_node_is_plain(node) || (before && fg_node_has_epilogue(before) && !fg_node_is_plain(before));
}

static void lay_out_weights(const fg_gpu_plan *plan, const fg_node *node, fg_gpu_node *own) {
    fg_conv conv = fg_node_conv(node);
    bool head = own->kernel->layout == FG_LAYOUT_HEAD;
    own->packed = (fg_packed){.layout = own->kernel->layout,
                              .taps = head ? FG_HEAD_SHIFTS : conv.y.kernel * conv.x.kernel,
                              .rows = head ? 8 * FG_HEAD_MAX_KERNEL : fg_pitch(conv.out.channels),
                              .pitch = fg_pitch(conv.in.channels)};
    if (own->kernel->layout == FG_LAYOUT_COLUMNS)
        own->packed.columns = fg_columns_of(&conv, own->kernel->family > FG_FAMILY_MMA);
    if (own->kernel->run_tensor != fg_cuda_conv_patch_sm90)
        return;
    own->patches = fg_patch_plan_of(&conv, &own->packed.columns);
    if (plan->is_fast ? saves_roundings(&plan->model->graph, node) : plan->abilities.family == FG_FAMILY_SM90)
        own->packed.winograd =
            fg_winograd_plan_of(&conv, &own->packed.columns, &own->patches, plan->is_fast ? 1 : 2);
}

/* From the last node to the first, since a kernel may ask what its readers got. */
static void choose_kernels(fg_gpu_plan *plan) {
    const fg_graph *graph = &plan->model->graph;
    double flops = FG_MAX(fg_model_flops(plan->model), 1);
    for (int i = graph->node_count; i-- > 0;) {
        const fg_node *node = &graph->nodes[i];
        fg_gpu_node *own = &plan->nodes[i];
        fg_gpu_value *in = &plan->values[node->operands[FG_OPERAND_A].value],
                     *out = &plan->values[node->output];
        fg_candidate candidate = {
            graph,
            node,
            plan->abilities,
            fg_node_flops(node) / flops,
            .input_has_other_shape =
                in->needs_scheme && in->shape.channels != input_shape(graph, node).channels,
            .only_multiplied = graph->values[node->output].readers == 1 && out->needs_scheme &&
                               out->shape.channels == node->out.channels};
        own->kernel = fg_gpu_choose_kernel(&candidate, own->declined, sizeof own->declined);
        char ignored[sizeof own->declined] = "";
        candidate.abilities.family = FG_FAMILY_FP32;
        own->float_kernel = fg_gpu_choose_kernel(&candidate, ignored, sizeof ignored);
        plan->uses_tensor_cores |= own->kernel != own->float_kernel;
        if (own->kernel->call != FG_CALL_TENSOR)
            continue;
        lay_out_weights(plan, node, own);
        in->needs_scheme = true;
        in->shape = input_shape(graph, node);
    }
}

/* Whether an AFFINE node only scales and shifts, by values that exist before node `before`. */
static bool is_known_affine(const fg_graph *graph, const fg_node *node, int before) {
    for (int slot = FG_OPERAND_SCALE; slot <= FG_OPERAND_IMAGE_SHIFT; slot++)
        if (graph->values[node->operands[slot].value].producer >= before)
            return false;
    return node->op == FG_OP_AFFINE && !fg_node_has(node, FG_OPERAND_NOISE) &&
           !fg_node_has(node, FG_OPERAND_RESIDUAL) && !fg_epilogue_clamps(&node->epilogue) &&
           node->epilogue.gain > 0 && fg_shape_equal(node->out, graph->nodes[before].out);
}

static int producer_of_input(const fg_graph *graph, int index) {
    return graph->values[graph->nodes[index].operands[FG_OPERAND_A].value].producer;
}

/* StyleGAN2 adds each RGB map to the enlarged one before it. */
static void fuse_resized_residual(fg_gpu_plan *plan, int index) {
    const fg_graph *graph = &plan->model->graph;
    const fg_node *node = &graph->nodes[index];
    const fg_node *resize = fg_value_producer(graph, node->operands[FG_OPERAND_RESIDUAL].value);
    if (!resize || resize->op != FG_OP_RESIZE || graph->values[resize->output].readers > 1 ||
        !fg_shape_equal(resize->out, node->out) || !fg_node_is_plain(resize) ||
        fg_node_has(resize, FG_OPERAND_BIAS) || resize->epilogue.activation.kind != FG_FUNCTION_NONE)
        return;
    int own = plan->nodes[index].resize = graph->values[resize->output].producer;
    plan->nodes[own].host = index;
    plan->values[resize->operands[FG_OPERAND_A].value].needs_floats = true;
}

/* A 1x1 convolution to RGB, with the scaling before it, joins the convolution that makes its input. */
static void fuse_rgb(fg_gpu_plan *plan, int index) {
    const fg_graph *graph = &plan->model->graph;
    const fg_node *node = &graph->nodes[index];
    const fg_window single = {1, 1, 1, 0};
    if (node->op != FG_OP_CONV || plan->nodes[index].kernel->call != FG_CALL_TENSOR ||
        node->out.channels > FG_RGB_CHANNELS || memcmp(&node->y, &single, sizeof single) != 0 ||
        memcmp(&node->x, &single, sizeof single) != 0 || node->out.height != node->in.height ||
        node->out.width != node->in.width)
        return;
    int scaling = producer_of_input(graph, index), host = scaling;
    const fg_node *before = &graph->nodes[scaling];
    if (before->op == FG_OP_AFFINE) {
        host = producer_of_input(graph, scaling);
        if (graph->values[before->output].readers > 1 || !is_known_affine(graph, before, host) ||
            fg_node_has(before, FG_OPERAND_BIAS) || fg_node_has(before, FG_OPERAND_IMAGE_SHIFT) ||
            before->epilogue.activation.kind != FG_FUNCTION_NONE)
            return;
    }
    if (graph->nodes[host].op != FG_OP_CONV || !fg_gpu_kernel_has_epilogue(plan->nodes[host].kernel) ||
        plan->nodes[host].rgb || plan->nodes[host].host || !fg_shape_equal(graph->nodes[host].out, node->in))
        return;
    plan->nodes[host].rgb = index;
    plan->nodes[index].host = host;
    plan->nodes[index].kernel = &fg_gpu_rgb_kernel;
    if (scaling != host)
        plan->nodes[scaling].host = host;
    fuse_resized_residual(plan, index);
}

static void fuse_second_output(fg_gpu_plan *plan, int index) {
    const fg_graph *graph = &plan->model->graph;
    const fg_node *node = &graph->nodes[index];
    int host = producer_of_input(graph, index);
    if (node->op != FG_OP_AFFINE || plan->nodes[index].host || node->output == graph->output ||
        !fg_is_slope(node->epilogue.activation) || !is_known_affine(graph, node, host))
        return;
    fg_gpu_node *own = &plan->nodes[host];
    /* A dense layer's table has a column for each output, so one for each image would be far larger than the
     * map. */
    bool differs = fg_node_has(node, FG_OPERAND_IMAGE_SCALE) || fg_node_has(node, FG_OPERAND_IMAGE_SHIFT);
    bool suits = graph->nodes[host].op != FG_OP_DENSE ||
                 (!differs && fg_shape_equal(shape_for_dense(node->out), node->out));
    if (fg_gpu_kernel_has_epilogue(own->kernel) && !own->second && !own->host && suits) {
        own->second = index;
        plan->nodes[index].host = host;
    }
}

/* The keys and values of attention are pooled, and their maps need not be stored before that. Only the tile
 * epilogue can do it. */
static void fuse_pooling(fg_gpu_plan *plan, int index) {
    const fg_graph *graph = &plan->model->graph;
    const fg_node *node = &graph->nodes[index];
    if (node->op != FG_OP_MAX_POOL || node->x.stride != 2 || node->output == graph->output ||
        plan->nodes[index].second)
        return;
    int host = producer_of_input(graph, index);
    const fg_node *conv = &graph->nodes[host];
    fg_gpu_node *own = &plan->nodes[host];
    if (conv->op == FG_OP_CONV && fg_node_is_plain(conv) && fg_is_slope(conv->epilogue.activation) &&
        graph->values[conv->output].readers == 1 && fg_shape_equal(conv->out, node->in) &&
        conv->out.channels % FG_GROUP_CHANNELS == 0 && !own->host && own->patches.count == 1 &&
        fg_tiling_has_strips(own->patches.tilings) && !own->packed.winograd.taps) {
        own->second = index;
        plan->nodes[index].host = host;
    }
}

static void note_read(fg_gpu_plan *plan, const fg_node *node, const fg_gpu_kernel *kernel, int slot) {
    fg_gpu_value *value = &plan->values[node->operands[slot].value];
    if (slot == FG_OPERAND_A && kernel->call == FG_CALL_TENSOR) {
        value->allows_paired = (value->allows_paired || !value->needs_scheme) && kernel->takes_paired &&
                               plan->abilities.family != FG_FAMILY_SM90_SPLIT;
        value->needs_scheme = true;
        value->feeds_dense |= node->op == FG_OP_DENSE;
        return;
    }
    bool any_format = fg_gpu_kernel_has_epilogue(kernel) && !kernel->floats_only &&
                      (slot == FG_OPERAND_A || slot == FG_OPERAND_RESIDUAL);
    value->is_residual |= slot == FG_OPERAND_RESIDUAL;
    int channels = slot == FG_OPERAND_A ? node->in.channels : fg_node_epilogue_shape(node).channels;
    *(any_format && channels == value->shape.channels ? &value->read_as_map : &value->needs_floats) = true;
}

static void find_needs(fg_gpu_plan *plan) {
    const fg_graph *graph = &plan->model->graph;
    for (int i = 0; i < graph->node_count; i++) {
        const fg_node *node = &graph->nodes[i];
        const fg_gpu_node *own = &plan->nodes[i];
        fg_gpu_value *out = &plan->values[node->output];
        out->shape = out->needs_scheme ? out->shape : node->out;
        out->needs_scheme = false; /* a reader may have been fused since */
        for (int slot = own->host ? FG_OPERAND_SCALE : FG_OPERAND_A; slot < FG_OPERAND_COUNT; slot++)
            note_read(plan, node, own->kernel, slot);
    }
    plan->values[graph->output].needs_floats = true;
    for (int i = 0; i < graph->node_count; i++) {
        fg_gpu_value *value = &plan->values[graph->nodes[i].output];
        value->may_be_half = !value->needs_scheme && !value->needs_floats && value->read_as_map &&
                             fg_gpu_writes_scheme(plan, i) && value->shape.channels >= MIN_HALF_CHANNELS &&
                             fg_shape_pixels(value->shape) > 1;
        value->scales.channels = plan->uses_tensor_cores && (value->needs_scheme || value->may_be_half)
                                     ? value->shape.channels
                                     : 0;
        for (int j = 0; j < 2; j++) {
            fg_shape padded = j ? value->shape : fg_node_epilogue_shape(&graph->nodes[i]);
            padded.channels = fg_pitch(padded.channels);
            plan->largest_map = FG_MAX(plan->largest_map, fg_shape_size(padded));
        }
    }
}

bool fg_gpu_writes_scheme(const fg_gpu_plan *plan, int index) {
    const fg_node *node = &plan->model->graph.nodes[index];
    const fg_gpu_kernel *kernel = plan->nodes[index].kernel;
    fg_shape written = node->op == FG_OP_DENSE ? shape_for_dense(node->out) : node->out;
    return kernel->call >= FG_CALL_ATTENTION && !kernel->floats_only &&
           written.channels == plan->values[node->output].shape.channels;
}

typedef struct {
    double flops;
    int value;
} work;

static int most_work_first(const void *left, const void *right) {
    const work *a = left, *b = right;
    return a->flops != b->flops ? (a->flops > b->flops ? -1 : 1) : a->value - b->value;
}

/* `paired` costs each node about the same accuracy, and saves most where there is most work. A dense
 * layer is a small share of the work and much of the error, so it never gets that scheme in `exact`. */
static bool rank_for_pairing(fg_gpu_plan *plan) {
    const fg_graph *graph = &plan->model->graph;
    work *values = calloc((size_t)graph->value_count, sizeof *values);
    if (!values)
        return false;
    for (int i = 0; i < graph->node_count; i++) {
        int input = graph->nodes[i].operands[FG_OPERAND_A].value;
        if (plan->nodes[i].kernel->call != FG_CALL_TENSOR || !plan->values[input].allows_paired ||
            plan->values[input].feeds_dense)
            continue;
        plan->paired_value_count += values[input].value == 0;
        values[input] = (work){values[input].flops + fg_node_flops(&graph->nodes[i]) + 1, input};
    }
    qsort(values, (size_t)graph->value_count, sizeof *values, most_work_first);
    for (int rank = 0; rank < plan->paired_value_count; rank++)
        plan->values[values[rank].value].paired_rank = rank;
    free(values);
    return true;
}

fg_status fg_gpu_plan_model(const fg_model *model, const fg_device_options *options,
                            fg_gpu_abilities abilities, fg_gpu_plan *plan, fg_error *error) {
    const fg_graph *graph = &model->graph;
    FG_TRY(limit_family(options, &abilities.family, error));
    *plan = (fg_gpu_plan){.model = model,
                          .abilities = abilities,
                          .is_fast = options->precision == FG_PRECISION_FAST,
                          .nodes = calloc((size_t)graph->node_count, sizeof *plan->nodes),
                          .values = calloc((size_t)graph->value_count, sizeof *plan->values)};
    if (plan->nodes && plan->values) {
        choose_kernels(plan);
        for (int i = 1; i < graph->node_count; i++)
            fuse_rgb(plan, i);
        for (int i = 1; i < graph->node_count; i++)
            fuse_second_output(plan, i);
        for (int i = 1; i < graph->node_count; i++)
            fuse_pooling(plan, i);
        find_needs(plan);
    }
    if (!plan->nodes || !plan->values || !rank_for_pairing(plan))
        return FG_FAIL(error, FG_FAILURE, "out of host memory for a GPU's plan");
    if (plan->largest_map > INT32_MAX)
        return FG_FAIL(error, FG_BAD_INPUT, "a padded feature map holds %zu values (expected at most %d)",
                       plan->largest_map, INT32_MAX);
    return FG_OK;
}

void fg_gpu_plan_free(fg_gpu_plan *plan) {
    free(plan->nodes);
    free(plan->values);
}
