/* Turns a plan into steps: gives each value its buffers, and adds the copies between formats. */
#include "backend/gpu/program.h"

#include "backend/gpu/fusion.h"

#include <stdlib.h>

enum {
    PLANE_ALIGNMENT = 64,
    STEPS_PER_NODE = 3, /* its own or two copies into a concatenation, and a conversion */
    BUFFERS_PER_NODE = 9,
};

const char *fg_format_name(fg_map_format format) {
    static const char *const names[] = {[FG_SCHEME_HALF] = "half",
                                        [FG_SCHEME_PAIRED] = "paired",
                                        [FG_SCHEME_SPLIT] = "split",
                                        [FG_FORMAT_FLOAT] = "float32",
                                        [FG_FORMAT_BYTE] = "uint8"};
    return names[format];
}

/* The buffers that hold a value. */
typedef struct {
    int floats, scheme, rgb, moments;
} stored;

typedef struct {
    const fg_gpu_plan *plan;
    const fg_graph *graph;
    fg_gpu_program *program;
    stored *values;
} compiler;

/* The input of a dense layer gets the next better scheme than the other maps. */
static fg_scheme scheme_of(const fg_gpu_plan *plan, const fg_gpu_program *program, int value) {
    const fg_gpu_value *root = &plan->values[plan->values[value].root];
    fg_scheme scheme = program->format;
    if (root->feeds_dense)
        scheme = scheme == FG_SCHEME_HALF ? FG_SCHEME_PAIRED : FG_SCHEME_SPLIT;
    bool may_pair =
        root->read_as_scheme && !root->refuses_paired && !fg_gpu_program_limits(plan, program, value);
    return scheme == FG_SCHEME_PAIRED && !may_pair ? FG_SCHEME_SPLIT : scheme;
}

static fg_kernel_id kernel_of(const fg_gpu_plan *plan, const fg_gpu_program *program, int index) {
    const fg_gpu_node *own = &plan->nodes[index];
    if (program->format == FG_FORMAT_FLOAT)
        return own->float_kernel;
    fg_scheme in = scheme_of(plan, program, plan->graph->nodes[index].operands[FG_OPERAND_A].value);
    return own->kernel == FG_KERNEL_CONV_PATCH_SM90 && fg_packs_winograd(&own->layout.packed, in)
               ? FG_KERNEL_CONV_WINOGRAD_SM90
               : own->kernel;
}

/* A new buffer is live in the step that is being added. A `root` of 0 makes it its own. */
static int add_buffer(fg_gpu_program *program, fg_gpu_buffer buffer, size_t bytes) {
    buffer.root = buffer.root ? buffer.root : program->buffer_count;
    program->buffers[program->buffer_count] = buffer;
    program->ranges[program->buffer_count] =
        (fg_live_range){fg_gpu_aligned(bytes), program->step_count, program->step_count, 0};
    return program->buffer_count++;
}

static int add_scratch(fg_gpu_program *program, size_t bytes) {
    return add_buffer(program, (fg_gpu_buffer){.format = FG_FORMAT_FLOAT}, bytes);
}

/* Keeps a buffer live up to the step that is being added. */
static int use(const compiler *c, int buffer) {
    c->program->ranges[c->program->buffers[buffer].root].last = c->program->step_count;
    return buffer;
}

static int store_floats(const compiler *c, int value) {
    size_t bytes = (size_t)c->graph->values[value].size * sizeof(float);
    return c->values[value].floats =
               add_buffer(c->program, (fg_gpu_buffer){.value = value, .format = FG_FORMAT_FLOAT}, bytes);
}

/* The buffer of a value that is no view. It is made when the value, or the first of its views, is written. */
static int store_root(const compiler *c, int value) {
    if (c->values[value].scheme)
        return use(c, c->values[value].scheme);
    fg_shape shape = c->plan->values[value].shape;
    fg_gpu_buffer buffer = {.value = value,
                            .format = scheme_of(c->plan, c->program, value),
                            .shape = shape,
                            .plane_size = FG_ROUND_UP(
                                fg_shape_pixels(shape) * (size_t)fg_pitch(shape.channels), PLANE_ALIGNMENT)};
    return c->values[value].scheme =
               add_buffer(c->program, buffer,
                          buffer.plane_size * sizeof(uint16_t) * (size_t)fg_scheme_planes(buffer.format));
}

static int add_view(const compiler *c, int value, int root, int first_channel, int channels) {
    fg_gpu_buffer view = c->program->buffers[store_root(c, root)];
    view.value = value;
    view.first_channel = first_channel;
    view.shape.channels = channels;
    return add_buffer(c->program, view, 0);
}

static int store_scheme(const compiler *c, int value) {
    const fg_gpu_value *own = &c->plan->values[value];
    if (own->root == value)
        return store_root(c, value);
    return c->values[value].scheme = add_view(c, value, own->root, own->first_channel, own->shape.channels);
}

/* The buffer for the node's value; 0 if only what is fused into the node reads it. */
static int store_output(const compiler *c, int index, fg_kernel_id kernel) {
    int output = c->graph->nodes[index].output;
    const fg_gpu_value *value = &c->plan->values[output];
    if (output == c->graph->output)
        return fg_kernel_has(kernel, FG_WRITES_IMAGE) ? FG_OUTPUT_BUFFER : store_floats(c, output);
    if (c->program->format == FG_FORMAT_FLOAT)
        return store_floats(c, output);
    if (!value->read_as_scheme && !value->read_as_floats && !value->read_in_any_format &&
        fg_kernel_has(kernel, FG_FULL_EPILOGUE))
        return 0;
    bool in_scheme = value->read_as_scheme || value->root != output ||
                     (value->may_be_half && (c->program->format == FG_SCHEME_HALF || value->is_residual));
    return in_scheme && fg_gpu_writes_scheme(c->plan, index) ? store_scheme(c, output)
                                                             : store_floats(c, output);
}

/* Of a value's two buffers, the floats are the more exact or equally so. */
static int buffer_for(const compiler *c, int value, fg_reading reading) {
    stored found = c->values[value];
    return use(c, reading == FG_READ_SCHEME || (reading == FG_READ_ANY && !found.floats) ? found.scheme
                                                                                         : found.floats);
}

/* Returns whether any of the scales and shifts differs between images. */
static bool bind_operands(const compiler *c, const fg_node *node, fg_kernel_id kernel, int first_slot,
                          int *buffers) {
    for (int slot = first_slot; slot < FG_OPERAND_COUNT; slot++) {
        int value = node->operands[slot].value;
        buffers[slot] =
            buffer_for(c, value, fg_kernel_reading(kernel, node, slot, c->plan->values[value].shape));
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

static void add_weights(fg_gpu_program *program, fg_gpu_step *step, const fg_packed *packed) {
    step->weights_offset = program->weight_bytes;
    step->packed_for = FG_FORMAT_FLOAT;
    program->weight_bytes += fg_gpu_aligned(fg_packed_bytes(packed, fg_gpu_step_scheme(program, step)));
}

/* Adds a step that copies a value from one buffer to another, for the sake of node `index`. */
static void add_copy(const compiler *c, int index, int value, fg_shape shape, int from, int to) {
    fg_gpu_step *step = &c->program->steps[c->program->step_count];
    *step = (fg_gpu_step){.index = index,
                          .node = fg_node_of(FG_OP_AFFINE, shape),
                          .is_copy = true,
                          .kernel = FG_KERNEL_AFFINE,
                          .fused = fg_no_fusions(),
                          .launches = 1,
                          .operands[FG_OPERAND_A] = use(c, from),
                          .out = to};
    step->node.output = step->node.operands[FG_OPERAND_A].value = value;
    add_table(c->program, step, false);
    c->program->step_count++;
}

/* Gives the value the other format that its readers need, if any. */
static void add_conversion(const compiler *c, int index) {
    int output = c->graph->nodes[index].output;
    const fg_gpu_value *value = &c->plan->values[output];
    stored found = c->values[output];
    if (output == c->graph->output) {
        if (found.floats)
            add_copy(c, index, output, value->shape, found.floats, FG_OUTPUT_BUFFER);
    } else if (value->read_as_scheme && c->program->format != FG_FORMAT_FLOAT && !found.scheme) {
        add_copy(c, index, output, value->shape, found.floats, store_scheme(c, output));
    } else if (value->read_as_floats && !found.floats) {
        add_copy(c, index, output, value->shape, found.scheme, store_floats(c, output));
    }
}

/* Copies each operand that its producer did not already write in place. */
static void add_concatenation(const compiler *c, int index) {
    const fg_node *node = &c->graph->nodes[index];
    const fg_gpu_value *whole = &c->plan->values[node->output];
    for (int slot = FG_OPERAND_A; slot <= FG_OPERAND_B; slot++) {
        int value = node->operands[slot].value;
        const fg_gpu_value *part = &c->plan->values[value];
        int first = whole->first_channel + (slot == FG_OPERAND_A ? 0 : node->concat.a_run);
        fg_shape shape = {node->out.height, node->out.width,
                          slot == FG_OPERAND_A ? node->concat.a_run : node->concat.b_run};
        if (part->root != whole->root || part->first_channel != first)
            add_copy(c, index, value, shape,
                     buffer_for(c, value, fg_kernel_reading(FG_KERNEL_CONCAT, node, slot, part->shape)),
                     add_view(c, value, whole->root, first, shape.channels));
    }
    store_scheme(c, node->output);
    add_conversion(c, index);
}

/* The shares of a fused 1x1 convolution that a node's epilogue stores for each pixel. */
static int rgb_parts(const fg_gpu_node *own) {
    const fg_columns *columns = &own->layout.packed.columns;
    return columns->per_phase *
           (own->kernel == FG_KERNEL_CONV_MMA ? FG_CEIL_DIV(columns->width, FG_MMA_WARP_COLUMNS) : 1);
}

/* Returns whether what is fused differs between images. */
static bool bind_fused(const compiler *c, fg_gpu_step *step) {
    bool differs = false;
    int fused = fg_fused_output(&step->fused), rgb = step->fused.nodes[FG_FUSION_RGB];
    if (fused != FG_NO_NODE) {
        differs |=
            bind_operands(c, &c->graph->nodes[fused], step->kernel, FG_OPERAND_SCALE, step->fused_operands);
        step->fused_out = store_output(c, fused, FG_KERNEL_AFFINE);
    }
    if (rgb != FG_NO_NODE) {
        const fg_node *scaling = fg_rgb_scaling(c->graph, rgb);
        differs |= scaling && bind_operands(c, scaling, step->kernel, FG_OPERAND_SCALE, step->rgb_operands);
        step->rgb_out = add_scratch(c->program, (size_t)rgb_parts(&c->plan->nodes[step->index]) *
                                                    fg_shape_pixels(step->node.out) * 4 * sizeof(float));
        c->values[c->graph->nodes[rgb].output].rgb = step->rgb_out;
    }
    return differs;
}

static void bind_moments(const compiler *c, fg_gpu_step *step) {
    const fg_node *node = &step->node;
    if (fg_takes_moments(c->graph, step->kernel, node))
        step->moments = use(c, c->values[node->operands[FG_OPERAND_A].value].moments);
    if (c->plan->values[node->output].wants_moments && fg_can_leave_moments(c->plan, c->program, step))
        step->moments_out = c->values[node->output].moments =
            add_scratch(c->program, fg_moments_bytes(node->out));
}

static void add_step(const compiler *c, int index) {
    const fg_gpu_node *own = &c->plan->nodes[index];
    fg_gpu_program *program = c->program;
    fg_gpu_step *step = &program->steps[program->step_count];
    *step = (fg_gpu_step){.index = index,
                          .node = c->graph->nodes[index],
                          .kernel = kernel_of(c->plan, program, index),
                          .fused = program->format == FG_FORMAT_FLOAT ? fg_no_fusions() : own->fused,
                          .launches = 1};
    if (fg_fuses(&step->fused, FG_FUSION_RESIZED_RESIDUAL))
        step->node.operands[FG_OPERAND_RESIDUAL] =
            c->graph->nodes[step->fused.nodes[FG_FUSION_RESIZED_RESIDUAL]].operands[FG_OPERAND_A];
    bool adds_parts = step->kernel == FG_KERNEL_RGB;
    bool differs = bind_operands(c, &step->node, step->kernel, adds_parts ? FG_OPERAND_SCALE : FG_OPERAND_A,
                                 step->operands);
    if (adds_parts) {
        step->operands[FG_OPERAND_A] = use(c, c->values[step->node.output].rgb);
        step->parts = rgb_parts(&c->plan->nodes[own->fused_into]);
    }
    step->out = store_output(c, index, step->kernel);
    differs |= bind_fused(c, step);
    const fg_gpu_kernel *kernel = &fg_gpu_kernels[step->kernel];
    if (kernel->scratch_bytes)
        step->scratch = add_scratch(program, kernel->scratch_bytes(&step->node));
    if (kernel->traits & FG_HAS_TABLE) /* the table of `norm` holds each image's statistics */
        add_table(program, step, differs || step->kernel == FG_KERNEL_NORM);
    bind_moments(c, step);
    if (kernel->traits & FG_PACKS_WEIGHTS)
        add_weights(program, step, &own->layout.packed);
    program->step_count++;
    add_conversion(c, index);
    if (fg_fused_output(&step->fused) != FG_NO_NODE)
        add_conversion(c, fg_fused_output(&step->fused));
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
} small_node;

static int shallowest_first(const void *left, const void *right) {
    const small_node *a = left, *b = right;
    return a->depth != b->depth ? a->depth - b->depth : a->op != b->op ? a->op - b->op : a->index - b->index;
}

static bool uses_only_floats(fg_kernel_id kernel) {
    return (fg_gpu_kernels[kernel].traits & ~(unsigned)FG_SHARES_LAUNCH) == 0;
}

/* A graph starts with its nodes on vectors, of which a StyleGAN2 has some 70. Those of one depth do not
 * depend on each other, and share launches. Returns how many nodes this took. */
static int add_small_steps(const compiler *c, small_node *nodes) {
    fg_gpu_program *program = c->program;
    int count = 0;
    for (; count < c->graph->node_count && uses_only_floats(kernel_of(c->plan, program, count)) &&
           fg_shape_pixels(c->graph->nodes[count].out) == 1;
         count++) {
        const fg_node *node = &c->graph->nodes[count];
        nodes[count] = (small_node){0, (int)node->op, count};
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
        if (i > 0 && nodes[i].depth == nodes[i - 1].depth &&
            fg_kernel_has(steps[own].kernel, FG_SHARES_LAUNCH) && steps[own].kernel == steps[first].kernel &&
            steps[first].launches < FG_MAX_SMALL_CALLS && first + steps[first].launches == own &&
            own == program->step_count - 1)
            share_launch(program, first);
        else
            first = own;
    }
    return count;
}

static void add_steps(const compiler *c, small_node *small) {
    for (int i = add_small_steps(c, small); i < c->graph->node_count; i++) {
        fg_kernel_id kernel = kernel_of(c->plan, c->program, i);
        if (kernel == FG_KERNEL_CONCAT)
            add_concatenation(c, i);
        else if (c->program->format == FG_FORMAT_FLOAT || c->plan->nodes[i].fused_into == FG_NO_NODE ||
                 kernel == FG_KERNEL_RGB)
            add_step(c, i);
    }
}

static void choose_epilogues(const fg_gpu_plan *plan, fg_gpu_program *program) {
    for (fg_gpu_step *step = program->steps; step < program->steps + program->step_count; step++) {
        const fg_kernel_layout *layout = &plan->nodes[step->index].layout;
        bool winograd = step->kernel == FG_KERNEL_CONV_WINOGRAD_SM90;
        int count = winograd ? 1 : step->kernel == FG_KERNEL_CONV_PATCH_SM90 ? layout->patches.count : 0;
        for (int i = 0; i < count; i++)
            step->epilogue_kinds[i] =
                fg_epilogue_kind_of(&step->node, &layout->packed.columns,
                                    winograd ? &layout->packed.winograd.tiling : &layout->patches.tilings[i],
                                    fg_gpu_step_needs(program, step));
    }
}

/* False if memory ran out. */
static bool create_program(const fg_gpu_plan *plan, fg_map_format format, fg_gpu_program *program) {
    size_t nodes = (size_t)plan->graph->node_count, buffers = BUFFERS_PER_NODE * nodes + FG_OUTPUT_BUFFER + 1;
    *program = (fg_gpu_program){.format = format,
                                .paired_count = plan->paired_value_count,
                                .steps = malloc(STEPS_PER_NODE * nodes * sizeof *program->steps),
                                .buffers = calloc(buffers, sizeof *program->buffers),
                                .ranges = calloc(buffers, sizeof *program->ranges)};
    compiler c = {plan, plan->graph, program, calloc((size_t)plan->graph->value_count, sizeof *c.values)};
    small_node *small = malloc(nodes * sizeof *small);
    bool allocated = program->steps && program->buffers && program->ranges && c.values && small;
    if (allocated) {
        while (program->buffer_count <= FG_OUTPUT_BUFFER)
            add_scratch(program, 0);
        add_steps(&c, small);
        fg_gpu_fuse_output_conv(plan, program);
        choose_epilogues(plan, program);
    }
    free(small);
    free(c.values);
    return allocated && fg_plan_memory(program->ranges, (size_t)program->buffer_count, &program->image_bytes);
}

fg_status fg_gpu_programs_create(const fg_gpu_plan *plan, fg_gpu_programs *programs, fg_error *error) {
    fg_map_format formats[FG_MAX_PROGRAMS];
    int count = 0;
    if (plan->uses_tensor_cores && (plan->is_fast || plan->paired_value_count > 0))
        formats[count++] = plan->is_fast ? FG_SCHEME_HALF : FG_SCHEME_PAIRED;
    if (plan->uses_tensor_cores)
        formats[count++] = FG_SCHEME_SPLIT;
    formats[count++] = FG_FORMAT_FLOAT;
    for (programs->count = 0; programs->count < count;) {
        fg_gpu_program *program = &programs->at[programs->count];
        if (!create_program(plan, formats[programs->count++], program))
            return FG_FAIL(error, FG_FAILURE, "out of host memory for a GPU's program");
        FG_TRY(fg_gpu_program_verify(plan, program, error));
    }
    return FG_OK;
}

void fg_gpu_programs_free(fg_gpu_programs *programs) {
    for (fg_gpu_program *program = programs->at; program < programs->at + programs->count; program++) {
        free(program->steps);
        free(program->buffers);
        free(program->ranges);
    }
}

void fg_gpu_program_limit_paired(const fg_gpu_plan *plan, int paired_count, fg_gpu_program *program) {
    if (program->format != FG_SCHEME_PAIRED)
        return;
    program->paired_count = paired_count;
    program->tables_are_made = false;
    for (fg_gpu_buffer *buffer = program->buffers; buffer < program->buffers + program->buffer_count;
         buffer++)
        if (fg_is_scheme(buffer->format))
            buffer->format = scheme_of(plan, program, program->buffers[buffer->root].value);
}
