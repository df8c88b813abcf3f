/* Whole graphs in float64. A value is freed after its last reader. */
#include "backend/reference/reference.h"

#include "backend/sources.h"

#include <stdlib.h>

typedef struct {
    double *values;
    int readers_done;
} computed;

static bool read_source(const fg_model *model, const fg_node *node, const fg_batch *batch, size_t position,
                        double *out) {
    size_t size = fg_shape_size(node->out);
    float *values = malloc(size * sizeof *values);
    if (!values)
        return false;
    fg_source_values(model, node, batch, position, values);
    for (size_t i = 0; i < size; i++)
        out[i] = values[i];
    free(values);
    return true;
}

static bool compute(const fg_model *model, const fg_node *node, computed *known) {
    const fg_graph *graph = &model->graph;
    fg_array operands[FG_OPERAND_COUNT];
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
        fg_operand operand = node->operands[slot];
        if (fg_value_is_constant(graph, operand.value))
            operands[slot] = (fg_array){fg_model_constant(model, operand), false};
        else
            operands[slot] = (fg_array){known[operand.value].values + operand.offset, true};
    }
    bool done = fg_reference_node(node, operands, known[node->output].values);
    for (const fg_operand *operand = node->operands; operand < node->operands + FG_OPERAND_COUNT; operand++)
        if (++known[operand->value].readers_done == graph->values[operand->value].readers) {
            free(known[operand->value].values);
            known[operand->value].values = NULL;
        }
    return done;
}

fg_status fg_reference_image(const fg_model *model, const fg_batch *batch, size_t position,
                             fg_reference_observer *observe, void *context, fg_error *error) {
    const fg_graph *graph = &model->graph;
    computed *known = calloc((size_t)graph->value_count, sizeof *known);
    bool done = known != NULL;
    for (const fg_node *node = graph->nodes; done && node < graph->nodes + graph->node_count; node++) {
        double *out = known[node->output].values = malloc(fg_shape_size(node->out) * sizeof *out);
        done = out && (node->op <= FG_OP_NOISE ? read_source(model, node, batch, position, out)
                                               : compute(model, node, known));
        if (done)
            observe(context, node, out);
    }
    for (int i = 0; known && i < graph->value_count; i++)
        free(known[i].values);
    free(known);
    return done ? FG_OK : FG_FAIL(error, FG_FAILURE, "out of memory for the float64 reference");
}

typedef struct {
    int output;
    double *image;
} destination;

static void keep_image(void *context, const fg_node *node, const double *values) {
    const destination *to = context;
    if (node->output == to->output)
        memcpy(to->image, values, fg_shape_size(node->out) * sizeof *values);
}

fg_status fg_reference_batch(const fg_model *model, const fg_batch *batch, double *images, fg_error *error) {
    fg_status status = FG_OK;
#pragma omp parallel for schedule(dynamic) if (batch->count > 1)
    for (size_t i = 0; i < batch->count; i++) {
        fg_error failure;
        destination to = {model->graph.output, images + i * fg_shape_size(fg_model_image(model))};
        if (fg_reference_image(model, batch, i, keep_image, &to, &failure) != FG_OK) {
#pragma omp critical
            status = FG_FAIL(error, FG_FAILURE, "%s", failure.message);
        }
    }
    return status;
}
