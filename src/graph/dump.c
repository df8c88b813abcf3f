/* The graph as text. A computed value is %N, and a constant is $N with its size. */
#include "graph/access.h"
#include "graph/graph.h"

static void dump_operand(const fg_graph *graph, const fg_node *node, int slot, FILE *stream) {
    static const char *const roles[FG_OPERAND_COUNT] = {
        "", "", "", "scale=", "bias=", "image_scale=", "image_shift=", "noise=", "residual="};
    bool is_chain = fg_node_is_chain(node);
    const char *role = node->op == FG_OP_ATTENTION && slot == FG_OPERAND_MASK ? "mask="
                       : is_chain                                             ? ""
                                                                              : roles[slot];
    fg_operand operand = node->operands[slot];
    if (fg_value_is_constant(graph, operand.value))
        fprintf(stream, " %s$%d[%d]", role, operand.value, graph->values[operand.value].size);
    else
        fprintf(stream, " %s%%%d", role, operand.value);
    if (operand.offset)
        fprintf(stream, "+%d", operand.offset);
    const fg_access *access = slot <= FG_OPERAND_C || is_chain ? fg_operand_access(node, slot) : NULL;
    if (!access || fg_access_is_contiguous(access))
        return;
    for (int i = 0; i < access->rank; i++)
        fprintf(stream, "%c%d:%d", i ? ',' : '(', access->sizes[i], access->strides[i]);
    fputc(')', stream);
}

/* The operands are a, b, c and so on, and the registers r0, r1 and r2. */
static void dump_chain(const fg_chain *chain, FILE *stream) {
    for (const fg_chain_step *step = chain->steps; step < chain->steps + chain->length; step++) {
        fprintf(stream, " r%d=%s", step->to, fg_function_name((fg_function_kind)step->kind));
        int count = FG_STEP_SOURCES;
        while (count > 1 && step->from[count - 1] == FG_SOURCE_ZERO)
            count--;
        for (int k = 0; k < count; k++) {
            int from = step->from[k];
            fputc(k ? ',' : '(', stream);
            if (fg_source_is_operand(from))
                fputc('a' + from, stream);
            else if (fg_source_is_register(from))
                fprintf(stream, "r%d", from - FG_SOURCE_REGISTER);
            else
                fprintf(stream, "%g", (double)fg_chain_number(chain, from));
        }
        fputc(')', stream);
    }
}

static void dump_epilogue(const fg_epilogue *epilogue, FILE *stream) {
    if (epilogue->residual_shift)
        fprintf(stream, " enlarged=%d", 1 << epilogue->residual_shift);
    if (epilogue->activation.kind != FG_FUNCTION_NONE)
        fprintf(stream, " %s", fg_function_name(epilogue->activation.kind));
    if (epilogue->gain != 1)
        fprintf(stream, " gain=%g", (double)epilogue->gain);
    if (fg_epilogue_clamps(epilogue))
        fprintf(stream, " clamp=%g,%g", (double)epilogue->low, (double)epilogue->high);
}

void fg_graph_dump(const fg_graph *graph, FILE *stream) {
    for (int i = 0; i < graph->node_count; i++) {
        const fg_node *node = &graph->nodes[i];
        fprintf(stream, "%%%d = %dx%dx%d %s", node->output, node->out.height, node->out.width,
                node->out.channels, fg_op_name(node->op));
        if (fg_node_is_chain(node))
            dump_chain(&node->chain, stream);
        else if (node->op == FG_OP_ELEMENTWISE || node->op == FG_OP_REDUCE)
            fprintf(stream, " %s", fg_function_name(node->function.kind));
        if (node->y.kernel || node->x.kernel)
            fprintf(stream, " %dx%d", node->y.kernel, node->x.kernel);
        if (node->x.stride)
            fprintf(stream, "/%d pad=%d,%d", node->x.stride, node->y.pad, node->x.pad);
        if (node->op == FG_OP_LAYER_NORM && node->norm.is_rms)
            fputs(" rms", stream);
        if (node->groups > 1)
            fprintf(stream, " groups=%d", node->groups);
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
            if (fg_node_has(node, (fg_operand_slot)slot))
                dump_operand(graph, node, slot, stream);
        dump_epilogue(&node->epilogue, stream);
        fputc('\n', stream);
    }
}
