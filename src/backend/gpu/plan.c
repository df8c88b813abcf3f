/* Plans a network in four passes: kernels, fusions, the needs of each value, and the order of `paired`. */
#include "backend/gpu/plan.h"

#include "backend/gpu/fusion.h"
#include "graph/passes/rounding.h"

#include <stdlib.h>

enum {
    MIN_HALF_CHANNELS = 16, /* a map with fewer is cheap in float32, and is usually the image */
};

static bool is_activated_norm(const fg_node *node) {
    return node->op == FG_OP_GROUP_NORM && node->epilogue.activation.kind == FG_FUNCTION_SILU;
}

/* `fast` must be no worse than a framework's float16, which rounds after every operation. Winograd's form
 * rounds more than a direct one, so it is kept to layers where an epilogue has saved roundings. */
static bool saves_roundings(const fg_graph *graph, const fg_node *node) {
    const fg_node *before = fg_value_producer(graph, node->operands[FG_OPERAND_A].value);
    return !fg_node_is_plain(node) || (before && fg_node_has_epilogue(before) &&
                                       (!fg_node_is_plain(before) || is_activated_norm(before)));
}

/* Winograd's weights are packed for an input of one plane or of two, or not at all. */
static int winograd_planes(const fg_gpu_plan *plan, const fg_node *node) {
    return !plan->is_fast ? 2 : saves_roundings(plan->graph, node) ? 1 : 0;
}

static void lay_out_weights(const fg_gpu_plan *plan, const fg_node *node, fg_gpu_node *own) {
    const fg_gpu_kernel *kernel = &fg_gpu_kernels[own->kernel];
    fg_conv conv = fg_node_conv(node);
    own->layout.packed = (fg_packed){.layout = kernel->layout,
                                     .taps = conv.y.kernel * conv.x.kernel,
                                     .rows = fg_pitch(conv.out.channels),
                                     .pitch = fg_pitch(conv.in.channels)};
    if (kernel->plan)
        kernel->plan(&conv, winograd_planes(plan, node), &own->layout);
}

static fg_candidate candidate_of(const fg_gpu_plan *plan, const fg_node *node, double network_flops) {
    const fg_gpu_value *out = &plan->values[node->output];
    fg_candidate candidate = {plan->graph, node, plan->abilities, fg_node_flops(node) / network_flops,
                              .only_multiplied = plan->graph->values[node->output].readers == 1 &&
                                                 out->read_as_scheme && !out->has_uniform_scale &&
                                                 out->shape.channels == node->out.channels};
    for (int slot = FG_OPERAND_A; slot <= FG_OPERAND_C; slot++) {
        const fg_gpu_value *in = &plan->values[node->operands[slot].value];
        candidate.stored_channels[slot] = in->read_as_scheme ? in->shape.channels : 0;
    }
    return candidate;
}

/* From the last node to the first, since a kernel may ask what its readers got. */
static void choose_kernels(fg_gpu_plan *plan) {
    const fg_graph *graph = plan->graph;
    double flops = FG_MAX(fg_network_flops(plan->network), 1);
    for (int i = graph->node_count; i-- > 0;) {
        const fg_node *node = &graph->nodes[i];
        fg_gpu_node *own = &plan->nodes[i];
        fg_gpu_value *out = &plan->values[node->output];
        fg_candidate candidate = candidate_of(plan, node, flops);
        *own = (fg_gpu_node){.fused = fg_no_fusions(), .fused_into = FG_NO_NODE};
        own->kernel = fg_gpu_choose_kernel(&candidate, own->declined, sizeof own->declined);
        char ignored[sizeof own->declined] = "";
        candidate.abilities.family = FG_FAMILY_FP32;
        own->float_kernel = fg_gpu_choose_kernel(&candidate, ignored, sizeof ignored);
        plan->uses_tensor_cores |= own->kernel != own->float_kernel;
        out->shape = out->read_as_scheme ? out->shape : node->out;
        out->root = node->output;
        if (fg_kernel_has(own->kernel, FG_PACKS_WEIGHTS))
            lay_out_weights(plan, node, own);
        for (int slot = FG_OPERAND_A; slot <= FG_OPERAND_C; slot++) {
            fg_gpu_value *in = &plan->values[node->operands[slot].value];
            if (fg_kernel_reading(own->kernel, node, slot, in->shape) != FG_READ_SCHEME)
                continue;
            in->read_as_scheme = true;
            in->has_uniform_scale |= fg_kernel_has(own->kernel, FG_READS_PLANES);
            in->shape = fg_scheme_shape(graph, node, slot);
        }
    }
}

static void note_read(fg_gpu_plan *plan, const fg_node *node, fg_kernel_id kernel, int slot) {
    fg_gpu_value *value = &plan->values[node->operands[slot].value];
    fg_reading reading = fg_kernel_reading(kernel, node, slot, value->shape);
    value->read_as_scheme |= reading == FG_READ_SCHEME;
    value->read_as_floats |= reading == FG_READ_FLOATS;
    value->read_in_any_format |= reading == FG_READ_ANY;
    value->is_residual |= slot == FG_OPERAND_RESIDUAL;
    value->wants_moments |= slot == FG_OPERAND_A && fg_takes_moments(plan->graph, kernel, node);
    value->refuses_view |= reading != FG_READ_FLOATS && !fg_kernel_takes_views(kernel, node);
    if (reading != FG_READ_SCHEME)
        return;
    value->feeds_dense |= node->op == FG_OP_DENSE;
    value->refuses_paired |=
        !fg_kernel_has(kernel, FG_TAKES_PAIRED) || plan->abilities.family == FG_FAMILY_SM90_SPLIT;
}

/* A node that is fused into another reads only the operands of its epilogue. */
static void note_reads(fg_gpu_plan *plan) {
    for (int i = 0; i < plan->graph->node_count; i++) {
        const fg_node *node = &plan->graph->nodes[i];
        const fg_gpu_node *own = &plan->nodes[i];
        plan->values[node->output].read_as_scheme = false; /* a reader may have been fused since */
        for (int slot = own->fused_into == FG_NO_NODE ? FG_OPERAND_A : FG_OPERAND_SCALE;
             slot < FG_OPERAND_COUNT; slot++)
            note_read(plan, node, own->kernel, slot);
    }
    plan->values[plan->graph->output].read_as_floats = true;
}

static size_t padded_size(fg_shape shape) {
    return fg_shape_pixels(shape) * (size_t)fg_pitch(shape.channels);
}

/* A root's scheme must suit the readers of all its views. */
static void choose_storage(fg_gpu_plan *plan) {
    for (int i = 0; i < plan->graph->node_count; i++) {
        const fg_node *node = &plan->graph->nodes[i];
        fg_gpu_value *value = &plan->values[node->output], *root = &plan->values[value->root];
        root->read_as_scheme |= value->read_as_scheme;
        root->refuses_paired |= value->refuses_paired;
        root->feeds_dense |= value->feeds_dense;
        value->may_be_half = !value->read_as_scheme && !value->read_as_floats && value->read_in_any_format &&
                             fg_gpu_writes_scheme(plan, i) && node->op != FG_OP_ELEMENTWISE &&
                             node->op != FG_OP_GATHER && value->shape.channels >= MIN_HALF_CHANNELS &&
                             fg_shape_pixels(value->shape) > 1;
        bool in_scheme = value->read_as_scheme || value->may_be_half || root->holds_views;
        value->scales.channels = plan->uses_tensor_cores && in_scheme ? value->shape.channels : 0;
        value->paired_rank = -1;
        plan->largest_map = FG_MAX(
            plan->largest_map, FG_MAX(padded_size(value->shape), padded_size(fg_node_epilogue_shape(node))));
    }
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
    const fg_graph *graph = plan->graph;
    work *values = calloc((size_t)graph->value_count, sizeof *values);
    if (!values)
        return false;
    for (int i = 0; i < graph->node_count; i++) {
        int root = plan->values[graph->nodes[i].operands[FG_OPERAND_A].value].root;
        if (!fg_kernel_has(plan->nodes[i].kernel, FG_PACKS_WEIGHTS) || plan->values[root].refuses_paired ||
            plan->values[root].feeds_dense)
            continue;
        plan->paired_value_count += values[root].value == 0;
        values[root] = (work){values[root].flops + fg_node_flops(&graph->nodes[i]) + 1, root};
    }
    qsort(values, (size_t)graph->value_count, sizeof *values, most_work_first);
    for (int rank = 0; rank < plan->paired_value_count; rank++)
        plan->values[values[rank].value].paired_rank = rank;
    free(values);
    return true;
}

fg_status fg_gpu_plan_network(const fg_network *network, const fg_device_options *options,
                              fg_gpu_abilities abilities, fg_gpu_plan *plan, fg_error *error) {
    const fg_graph *graph = &network->graph;
    FG_TRY(fg_gpu_limit_family(options, &abilities, error));
    /* Tensor cores do not sum even whole numbers exactly, and no probe bounds what a step makes of that. */
    if (options->precision == FG_PRECISION_EXACT && !options->kernels && fg_has_inner_steps(graph))
        abilities.family = FG_FAMILY_FP32;
    *plan = (fg_gpu_plan){.network = network,
                          .graph = graph,
                          .abilities = abilities,
                          .is_fast = options->precision == FG_PRECISION_FAST,
                          .nodes = calloc((size_t)graph->node_count, sizeof *plan->nodes),
                          .values = calloc((size_t)graph->value_count, sizeof *plan->values)};
    if (plan->nodes && plan->values) {
        choose_kernels(plan);
        fg_gpu_fuse_nodes(plan);
        note_reads(plan);
        fg_gpu_find_views(plan);
        choose_storage(plan);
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

size_t fg_gpu_plan_batch_multiple(const fg_gpu_plan *plan) {
    int multiple = 1;
    for (int i = 0; i < plan->graph->node_count; i++)
        multiple = FG_MAX(multiple, fg_gpu_kernels[plan->nodes[i].kernel].batch_multiple);
    return (size_t)multiple;
}
