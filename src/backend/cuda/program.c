#include "backend/cuda/program.h"

#include <stdlib.h>

enum {
    BUFFER_ALIGNMENT = 128,
    PLANE_ALIGNMENT = 64,
    STEPS_PER_NODE = 2, /* its own, and a conversion */
    BUFFERS_PER_NODE = 6,
};

const char *fg_tier_name(fg_tier tier) {
    static const char *const names[] = {
        [FG_SCHEME_HALF] = "half",
        [FG_SCHEME_PAIRED] = "paired",
        [FG_SCHEME_SPLIT] = "split",
        [FG_FORMAT_FLOAT] = "float32",
    };
    return names[tier];
}

/* The buffers that hold a value. */
typedef struct {
    int floats, scheme, rgb;
} stored;

typedef struct {
    const fg_gpu_plan *plan;
    const fg_graph *graph;
    fg_gpu_program *program;
    stored *values;
} compiler;

/* A dense layer gets the next better scheme than the others. */
static fg_scheme scheme_of(const fg_gpu_value *value, const fg_gpu_program *program) {
    fg_scheme scheme = (fg_scheme)FG_MIN(program->tier + value->feeds_dense, FG_SCHEME_SPLIT);
    bool limited = fg_gpu_program_withholds(program, value);
    return scheme == FG_SCHEME_PAIRED && (!value->allows_paired || limited) ? FG_SCHEME_SPLIT : scheme;
}

static const fg_gpu_kernel *kernel_of(const fg_gpu_plan *plan, const fg_gpu_program *program, int index) {
    const fg_gpu_node *own = &plan->nodes[index];
    const fg_gpu_value *in = &plan->values[plan->model->graph.nodes[index].operands[FG_OPERAND_A].value];
    if (program->tier == FG_FORMAT_FLOAT)
        return own->float_kernel;
    bool takes_scheme = scheme_of(in, program) == (plan->is_fast ? FG_SCHEME_HALF : FG_SCHEME_PAIRED);
    return own->packed.winograd.taps && takes_scheme ? &fg_gpu_winograd_kernel : own->kernel;
}

/* It lives in the step that is being added. */
static int add_buffer(fg_gpu_program *program, fg_gpu_buffer buffer, size_t bytes) {
    program->buffers[program->buffer_count] = buffer;
    program->ranges[program->buffer_count] =
        (fg_live_range){FG_ROUND_UP(bytes, BUFFER_ALIGNMENT), program->step_count, program->step_count, 0};
    return program->buffer_count++;
}

static int add_scratch(fg_gpu_program *program, size_t bytes) {
    return add_buffer(program, (fg_gpu_buffer){.format = FG_FORMAT_FLOAT}, bytes);
}

static int store_floats(const compiler *c, int value) {
    size_t bytes = (size_t)c->graph->values[value].size * sizeof(float);
    return c->values[value].floats =
               add_buffer(c->program, (fg_gpu_buffer){.value = value, .format = FG_FORMAT_FLOAT}, bytes);
}

static int store_scheme(const compiler *c, int value) {
    const fg_gpu_value *own = &c->plan->values[value];
    fg_gpu_buffer buffer = {
        .value = value,
        .format = scheme_of(own, c->program),
        .plane_size = FG_ROUND_UP(fg_shape_pixels(own->shape) * (size_t)fg_pitch(own->shape.channels),
                                  PLANE_ALIGNMENT)};
    return c->values[value].scheme = add_buffer(
               c->program, buffer, buffer.plane_size * 2 * (buffer.format == FG_SCHEME_HALF ? 1 : 2));
}

static int use(const compiler *c, int buffer) {
    c->program->ranges[buffer].last = c->program->step_count;
    return buffer;
}

/* The buffer for the node's value; 0 if only what is fused into the node reads it. */
static int store_output(const compiler *c, int index, const fg_gpu_kernel *kernel) {
    int output = c->graph->nodes[index].output;
    const fg_gpu_value *value = &c->plan->values[output];
    if (output == c->graph->output)
        return kernel->call >= FG_CALL_MAP ? FG_IMAGE_BUFFER : store_floats(c, output);
    if (c->program->tier == FG_FORMAT_FLOAT)
        return store_floats(c, output);
    if (!value->needs_scheme && !value->needs_floats && !value->read_as_map && kernel->call >= FG_CALL_MAP)
        return 0;
    bool in_scheme = value->needs_scheme ||
                     (value->may_be_half && (c->program->tier == FG_SCHEME_HALF || value->is_residual));
    return in_scheme && fg_gpu_writes_scheme(c->plan, index) ? store_scheme(c, output)
                                                             : store_floats(c, output);
}

/* Returns whether any of the scales and shifts differs between images. */
static bool bind_operands(const compiler *c, const fg_node *node, const fg_gpu_kernel *kernel, int first_slot,
                          int *buffers) {
    for (int slot = first_slot; slot < FG_OPERAND_COUNT; slot++) {
        int value = node->operands[slot].value;
        stored found = c->values[value];
        bool multiplied = slot == FG_OPERAND_A && kernel->call == FG_CALL_TENSOR;
        /* Of two buffers, the one that was made first is the more exact. */
        bool any_format = fg_gpu_kernel_has_epilogue(kernel) &&
                          (slot == FG_OPERAND_A || slot == FG_OPERAND_RESIDUAL) &&
                          !c->plan->values[value].needs_floats;
        buffers[slot] = use(c, multiplied || (any_format && !found.floats) ? found.scheme : found.floats);
    }
    return buffers[FG_OPERAND_IMAGE_SCALE] || buffers[FG_OPERAND_IMAGE_SHIFT];
}

static void add_table(fg_gpu_program *program, fg_gpu_step *step, bool differs) {
    size_t floats = FG_ROW_COUNT * (size_t)fg_pitch(fg_node_epilogue_shape(&step->node).channels);
    if (differs) {
        step->table = add_scratch(program, floats * sizeof(float));
    } else {
        step->table_offset = program->table_floats;
        program->table_floats += floats;
    }
}

/* Gives the value the other format that its readers need, if any. */
static void add_conversion(const compiler *c, int index) {
    int output = c->graph->nodes[index].output;
    const fg_gpu_value *value = &c->plan->values[output];
    stored found = c->values[output];
    bool is_image = output == c->graph->output;
    bool to_scheme = value->needs_scheme && c->program->tier != FG_FORMAT_FLOAT && !found.scheme;
    if (!to_scheme && !(is_image ? found.floats : value->needs_floats && !found.floats))
        return;
    fg_gpu_step *step = &c->program->steps[c->program->step_count];
    *step = (fg_gpu_step){.index = index,
                          .node = fg_node_of(FG_OP_AFFINE, value->shape),
                          .kernel = fg_gpu_affine_kernel,
                          .launches = 1};
    step->node.output = step->node.operands[FG_OPERAND_A].value = output;
    step->operands[FG_OPERAND_A] = use(c, found.floats ? found.floats : found.scheme);
    step->out = is_image ? FG_IMAGE_BUFFER : to_scheme ? store_scheme(c, output) : store_floats(c, output);
    add_table(c->program, step, false);
    c->program->step_count++;
}

const fg_node *fg_gpu_rgb_scaling(const fg_gpu_plan *plan, int rgb) {
    const fg_graph *graph = &plan->model->graph;
    const fg_node *before = fg_value_producer(graph, graph->nodes[rgb].operands[FG_OPERAND_A].value);
    return before->op == FG_OP_AFFINE ? before : NULL;
}

static int rgb_parts(const fg_gpu_node *host) {
    const fg_columns *columns = &host->packed.columns;
    return columns->per_phase *
           (host->kernel->family == FG_FAMILY_MMA ? FG_CEIL_DIV(columns->width, FG_MMA_WARP_COLUMNS) : 1);
}

/* Returns whether what is fused differs between images. */
static bool bind_fused(const compiler *c, const fg_gpu_node *own, fg_gpu_step *step) {
    bool differs = false;
    if ((step->second = own->second)) {
        differs |= bind_operands(c, &c->graph->nodes[own->second], step->kernel, FG_OPERAND_SCALE,
                                 step->second_operands);
        step->second_out = store_output(c, own->second, fg_gpu_affine_kernel);
    }
    if ((step->rgb = own->rgb)) {
        const fg_node *scaling = fg_gpu_rgb_scaling(c->plan, own->rgb);
        differs |= scaling && bind_operands(c, scaling, step->kernel, FG_OPERAND_SCALE, step->rgb_operands);
        step->rgb_out = add_scratch(c->program, (size_t)rgb_parts(own) * fg_shape_pixels(step->node.out) *
                                                    sizeof(float4));
        c->values[c->graph->nodes[own->rgb].output].rgb = step->rgb_out;
    }
    return differs;
}

static void add_step(const compiler *c, int index) {
    const fg_gpu_node *own = &c->plan->nodes[index];
    fg_gpu_program *program = c->program;
    bool fuses = program->tier != FG_FORMAT_FLOAT, adds_parts = fuses && own->host;
    fg_gpu_step *step = &program->steps[program->step_count];
    *step = (fg_gpu_step){.index = index,
                          .node = c->graph->nodes[index],
                          .kernel = kernel_of(c->plan, program, index),
                          .launches = 1};
    if ((step->resize = fuses ? own->resize : 0))
        step->node.operands[FG_OPERAND_RESIDUAL] = c->graph->nodes[own->resize].operands[FG_OPERAND_A];
    bool differs = bind_operands(c, &step->node, step->kernel, adds_parts ? FG_OPERAND_SCALE : FG_OPERAND_A,
                                 step->operands);
    if (adds_parts) {
        step->operands[FG_OPERAND_A] = use(c, c->values[step->node.output].rgb);
        step->parts = rgb_parts(&c->plan->nodes[own->host]);
    }
    step->out = store_output(c, index, step->kernel);
    differs |= fuses && bind_fused(c, own, step);
    if (step->kernel->scratch_bytes)
        step->scratch = add_scratch(program, step->kernel->scratch_bytes(&step->node));
    if (fg_gpu_kernel_has_epilogue(step->kernel))
        add_table(program, step, differs || step->node.op == FG_OP_GROUP_NORM);
    program->step_count++;
    add_conversion(c, index);
    if (step->second)
        add_conversion(c, step->second);
}

/* Whether each warp has one of the head's blocks of pixels. */
static bool has_head_blocks(const fg_patch_tiling *tiling) {
    return fg_tiling_has_strips(tiling) && tiling->images == 1 && tiling->width == FG_HEAD_BLOCK_WIDTH;
}

/* On the tier `paired`, the probe may yet take Winograd's form away. */
static bool has_head_tiles(const fg_gpu_node *own, const fg_gpu_step *host, fg_tier tier) {
    bool winograd = host->kernel == &fg_gpu_winograd_kernel;
    if (winograd && (own->packed.winograd.taps != 3 || !has_head_blocks(&own->packed.winograd.tiling)))
        return false;
    return (winograd && tier != FG_SCHEME_PAIRED) ||
           (own->patches.count == 1 && has_head_blocks(own->patches.tilings));
}

/* The limits of tile_epilogue.cuh and fused_head.cuh. */
static bool can_make_head(const compiler *c, const fg_gpu_step *host) {
    const fg_gpu_program *program = c->program;
    const fg_gpu_node *own = &c->plan->nodes[host->index];
    const fg_node *node = &host->node;
    if (own->kernel->run_tensor != fg_cuda_conv_patch_sm90 || node->op != FG_OP_CONV)
        return false;
    fg_map_format residual = program->buffers[host->operands[FG_OPERAND_RESIDUAL]].format;
    bool takes_residual = host->operands[FG_OPERAND_RESIDUAL] &&
                          residual <= (program->tier == FG_SCHEME_HALF ? FG_SCHEME_HALF : FG_SCHEME_SPLIT);
    return own->packed.columns.width > FG_PITCH_UNIT &&
           own->packed.columns.pitch <= FG_HEAD_FUSED_MAX_PITCH && has_head_tiles(own, host, program->tier) &&
           fg_is_slope(node->epilogue.activation) && !fg_node_has(node, FG_OPERAND_NOISE) &&
           (takes_residual || !fg_node_has(node, FG_OPERAND_RESIDUAL));
}

/* The input of a last 3x3 convolution is often the largest map. It is not stored if the step before makes
 * nothing else, and can make the products. */
static void fuse_head(const compiler *c) {
    fg_gpu_program *program = c->program;
    fg_gpu_step *head = &program->steps[program->step_count - 1];
    if (head->kernel->run_tensor != fg_cuda_head_3x3)
        return;
    fg_gpu_step *host = head - 1;
    int input = head->operands[FG_OPERAND_A];
    bool is_only_output =
        (host->out ? host->out : host->second_out) == input && !(host->out && host->second_out) && !host->rgb;
    if (!is_only_output || !fg_shape_equal(host->node.out, head->node.in) || !can_make_head(c, host))
        return;
    host->head = head->index;
    head->kernel = &fg_gpu_head_sums_kernel;
    head->parts = c->plan->nodes[host->index].packed.columns.per_phase;
    program->buffers[input].holds_head_blocks = true;
    size_t blocks = (size_t)fg_head_block(host->node.out, head->parts, 0, 0);
    program->ranges[input].bytes =
        FG_ROUND_UP(blocks * FG_HEAD_BLOCK_PIXELS * sizeof(float4), BUFFER_ALIGNMENT);
}

/* Lets the launch of step `first` also run the newest step, so that all their buffers are in use at once. */
static void share_launch(fg_gpu_program *program, int first) {
    int last = program->step_count - 1;
    program->steps[first].launches++;
    program->steps[last].launches = 0;
    program->ranges[program->steps[last].out].first = first;
    for (const fg_gpu_step *step = &program->steps[first]; step < &program->steps[last]; step++) {
        program->ranges[step->out].last = last;
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
            program->ranges[step->operands[slot]].last = last;
    }
}

typedef struct {
    int depth; /* the longest way to the node from the batch */
    int op, index;
} placed_node;

static int shallowest_first(const void *left, const void *right) {
    const placed_node *a = left, *b = right;
    return a->depth != b->depth ? a->depth - b->depth : a->op != b->op ? a->op - b->op : a->index - b->index;
}

/* A graph starts with its nodes on vectors, of which a StyleGAN2 has some 70. Those of one depth do not
 * depend on each other, and share launches. Returns how many nodes this took. */
static int add_small_steps(const compiler *c, placed_node *nodes) {
    fg_gpu_program *program = c->program;
    int count = 0;
    for (; count < c->graph->node_count && kernel_of(c->plan, program, count)->call <= FG_CALL_FLOATS &&
           fg_shape_pixels(c->graph->nodes[count].out) == 1;
         count++) {
        const fg_node *node = &c->graph->nodes[count];
        nodes[count] = (placed_node){0, (int)node->op, count};
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
            if (!fg_value_is_constant(c->graph, node->operands[slot].value))
                nodes[count].depth =
                    FG_MAX(nodes[count].depth,
                           nodes[c->graph->values[node->operands[slot].value].producer].depth + 1);
    }
    qsort(nodes, (size_t)count, sizeof *nodes, shallowest_first);
    for (int i = 0, first = 0; i < count; i++) {
        int own = program->step_count;
        add_step(c, nodes[i].index);
        const fg_gpu_step *steps = program->steps;
        if (i > 0 && nodes[i].depth == nodes[i - 1].depth && steps[own].kernel->run_small &&
            steps[own].kernel == steps[first].kernel && steps[first].launches < FG_MAX_SMALL_CALLS &&
            first + steps[first].launches == own && own == program->step_count - 1)
            share_launch(program, first);
        else
            first = own;
    }
    return count;
}

bool fg_gpu_program_create(const fg_gpu_plan *plan, fg_tier tier, fg_gpu_program *program) {
    const fg_graph *graph = &plan->model->graph;
    size_t nodes = (size_t)graph->node_count, buffers = BUFFERS_PER_NODE * nodes + FG_IMAGE_BUFFER + 1;
    *program = (fg_gpu_program){.tier = tier,
                                .paired_count = plan->paired_value_count,
                                .buffer_count = FG_IMAGE_BUFFER + 1,
                                .steps = malloc(STEPS_PER_NODE * nodes * sizeof *program->steps),
                                .buffers = calloc(buffers, sizeof *program->buffers),
                                .ranges = calloc(buffers, sizeof *program->ranges)};
    compiler c = {plan, graph, program, calloc((size_t)graph->value_count, sizeof *c.values)};
    placed_node *small = malloc(nodes * sizeof *small);
    bool allocated = program->steps && program->buffers && program->ranges && c.values && small;
    for (int i = allocated ? add_small_steps(&c, small) : 0; allocated && i < graph->node_count; i++)
        if (tier == FG_FORMAT_FLOAT || !plan->nodes[i].host || plan->nodes[i].kernel == &fg_gpu_rgb_kernel)
            add_step(&c, i);
    if (allocated)
        fuse_head(&c);
    free(small);
    free(c.values);
    return allocated && fg_plan_memory(program->ranges, (size_t)program->buffer_count, &program->image_bytes);
}

void fg_gpu_program_free(fg_gpu_program *program) {
    free(program->steps);
    free(program->buffers);
    free(program->ranges);
}

void fg_gpu_program_limit_paired(const fg_gpu_plan *plan, int paired_count, fg_gpu_program *program) {
    program->paired_count = paired_count;
    program->tables_are_made = false;
    for (fg_gpu_buffer *buffer = program->buffers; buffer < program->buffers + program->buffer_count;
         buffer++)
        if (buffer->value && buffer->format < FG_SCHEME_COUNT)
            buffer->format = scheme_of(&plan->values[buffer->value], program);
    for (fg_gpu_step *step = program->steps; step < program->steps + program->step_count; step++)
        if (step->kernel->call == FG_CALL_TENSOR && plan->nodes[step->index].packed.winograd.taps)
            step->kernel = kernel_of(plan, program, step->index);
}
