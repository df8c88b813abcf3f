/* The verifier of programs. A fault that it finds would otherwise show only on a GPU, as a failed launch or a
 * wrong image. */
#include "backend/gpu/program.h"

#include <stdlib.h>

typedef struct {
    const fg_gpu_plan *plan;
    const fg_gpu_program *program;
    int *
        written_channels; /* for each root, of all the steps so far; 1 stands for all of a buffer of floats */
    int at;               /* the step that is checked */
} verifier;

static bool is_live(const verifier *v, int buffer) {
    fg_live_range range = v->program->ranges[v->program->buffers[buffer].root];
    return range.bytes > 0 && range.first <= v->at && v->at <= range.last;
}

/* Each of these returns what is wrong, or NULL. */
static const char *check_read(const verifier *v, const fg_gpu_step *step, const fg_node *node, int slot,
                              int buffer) {
    int value = node->operands[slot].value;
    const fg_gpu_buffer *own = &v->program->buffers[buffer];
    fg_reading reading = fg_kernel_reading(step->kernel, node, slot, own->shape);
    if (fg_value_is_constant(v->plan->graph, value))
        return buffer || reading == FG_READ_SCHEME ? "needs a buffer for a constant" : NULL;
    if (buffer <= FG_OUTPUT_BUFFER || own->value != value)
        return "reads a value that no buffer holds";
    if (!is_live(v, buffer) || v->written_channels[own->root] < FG_MAX(own->shape.channels, 1))
        return "reads a buffer that is not written, or no longer live";
    if (fg_is_scheme(own->format) ? reading == FG_READ_FLOATS : reading == FG_READ_SCHEME)
        return "reads a format that its kernel does not take";
    if (reading == FG_READ_SCHEME && own->format == FG_SCHEME_PAIRED &&
        !fg_kernel_has(step->kernel, FG_TAKES_PAIRED))
        return "multiplies `paired`, which its kernel does not take";
    if (fg_kernel_has(step->kernel, FG_READS_PLANES) && reading == FG_READ_SCHEME &&
        !v->plan->values[value].has_uniform_scale)
        return "reads planes whose channels differ in scale";
    if (fg_gpu_is_view(v->program, buffer) && !fg_kernel_takes_views(step->kernel, node))
        return "reads a view, which its kernel does not take";
    return NULL;
}

static const char *check_reads(const verifier *v, const fg_gpu_step *step, const fg_node *node,
                               int first_slot, const int *buffers) {
    const char *fault = NULL;
    for (int slot = first_slot; node && !fault && slot < FG_OPERAND_COUNT; slot++)
        fault = check_read(v, step, node, slot, buffers[slot]);
    return fault;
}

static const char *check_write(verifier *v, const fg_gpu_step *step, const fg_node *node, int buffer) {
    const fg_gpu_buffer *own = &v->program->buffers[buffer];
    if (buffer == 0)
        return NULL;
    if (buffer == FG_OUTPUT_BUFFER)
        return fg_kernel_has(step->kernel, FG_WRITES_IMAGE) ? NULL
                                                            : "makes the output, which its kernel cannot";
    if (!is_live(v, buffer))
        return "writes a buffer that is not live";
    if (fg_is_scheme(own->format) &&
        (!fg_kernel_writes_scheme(step->kernel, node, own->shape) ||
         v->plan->values[v->program->buffers[own->root].value].scales.channels == 0))
        return "writes a scheme that its kernel cannot, or that has no scales";
    if (own->value && !fg_is_scheme(own->format) && fg_kernel_has(step->kernel, FG_PACKS_WEIGHTS) &&
        !fg_kernel_has(step->kernel, FG_HAS_TABLE))
        return "writes floats, which its kernel cannot";
    if (fg_gpu_is_view(v->program, buffer) && !fg_kernel_takes_views(step->kernel, node))
        return "writes a view, which its kernel cannot";
    v->written_channels[own->root] += FG_MAX(own->shape.channels, 1);
    return NULL;
}

static const char *check_fusions(const fg_gpu_step *step) {
    if ((step->fused_out || step->rgb_out) && !fg_kernel_has(step->kernel, FG_FULL_EPILOGUE))
        return "has a fused output, but no epilogue for it";
    if (step->kernel == FG_KERNEL_CONV_GEMM_SM90 &&
        (step->rgb_out || (step->fused_out != 0) != fg_fuses(&step->fused, FG_FUSION_GATE)))
        return "has a fused output that is not a gate's";
    if (fg_fuses(&step->fused, FG_FUSION_GATE) && step->out)
        return "stores both a gate's output and its inputs";
    if (fg_fuses(&step->fused, FG_FUSION_POOL) && step->epilogue_kinds[0] != FG_EPILOGUE_TILE)
        return "pools, which its epilogue cannot";
    if (fg_fuses(&step->fused, FG_FUSION_OUTPUT_CONV) != (step->epilogue_kinds[0] == FG_EPILOGUE_OUTPUT_CONV))
        return "and its epilogue disagree about the output convolution";
    return step->out || step->fused_out || step->rgb_out ? NULL : "writes nothing";
}

static const char *check_step(verifier *v, const fg_gpu_step *step) {
    const fg_graph *graph = v->plan->graph;
    int fused = fg_fused_output(&step->fused), rgb = step->fused.nodes[FG_FUSION_RGB];
    const fg_node *fused_node = fused == FG_NO_NODE ? NULL : &graph->nodes[fused];
    bool adds_parts = step->kernel == FG_KERNEL_RGB;
    if (adds_parts &&
        (!is_live(v, step->operands[FG_OPERAND_A]) || !v->written_channels[step->operands[FG_OPERAND_A]]))
        return "adds up shares that are not there";
    if (step->moments && (!is_live(v, step->moments) || !v->written_channels[step->moments]))
        return "reads moments that are not there";
    const char *faults[] = {
        check_reads(v, step, &step->node, adds_parts ? FG_OPERAND_SCALE : FG_OPERAND_A, step->operands),
        check_reads(v, step, fused_node, FG_OPERAND_SCALE, step->fused_operands),
        check_reads(v, step, rgb == FG_NO_NODE ? NULL : fg_rgb_scaling(graph, rgb), FG_OPERAND_SCALE,
                    step->rgb_operands),
        check_fusions(step)};
    for (size_t i = 0; i < FG_LENGTH(faults); i++)
        if (faults[i])
            return faults[i];
    const int written[] = {step->out,     step->fused_out, step->rgb_out,
                           step->scratch, step->table,     step->moments_out};
    const char *fault = NULL;
    for (size_t i = 0; !fault && i < FG_LENGTH(written); i++)
        fault = check_write(v, step, written[i] == step->fused_out && fused_node ? fused_node : &step->node,
                            written[i]);
    return fault;
}

static fg_status check_overlaps(const fg_gpu_program *program, fg_error *error) {
    const fg_live_range *end = program->ranges + program->buffer_count;
    for (const fg_live_range *a = program->ranges; a < end; a++)
        for (const fg_live_range *b = a + 1; a->bytes && b < end; b++)
            if (b->bytes && a->first <= b->last && b->first <= a->last && a->offset < b->offset + b->bytes &&
                b->offset < a->offset + a->bytes)
                return FG_FAIL(error, FG_FAILURE,
                               "a fault in facegen: buffers %td and %td of a GPU's program overlap",
                               a - program->ranges, b - program->ranges);
    return FG_OK;
}

fg_status fg_gpu_program_verify(const fg_gpu_plan *plan, const fg_gpu_program *program, fg_error *error) {
    verifier v = {plan, program, calloc((size_t)program->buffer_count, sizeof *v.written_channels), 0};
    if (!v.written_channels)
        return FG_FAIL(error, FG_FAILURE, "out of host memory for checking a GPU's program");
    const char *fault = NULL;
    while (v.at < program->step_count && !(fault = check_step(&v, &program->steps[v.at])))
        v.at++;
    free(v.written_channels);
    if (!fault && program->steps[--v.at].out != FG_OUTPUT_BUFFER)
        fault = "is the last, but does not make the output";
    if (fault)
        return FG_FAIL(error, FG_FAILURE,
                       "a fault in facegen: step %d (%s, for %%%d) of a GPU's program in %s %s", v.at,
                       fg_gpu_kernels[program->steps[v.at].kernel].name, program->steps[v.at].node.output,
                       fg_format_name(program->format), fault);
    return check_overlaps(program, error);
}
