/* Whole models in float64. A value is freed after its last reader. */
#include "graph/reference.h"

#include <stdlib.h>

typedef struct {
    double *values;
    int readers_done;
} computed;

/* One image on its way through the model's list. */
typedef struct {
    const fg_model *model;
    const fg_batch *batch;
    size_t position;
    fg_reference_observer *observe; /* may be NULL */
    void *context;
    double *variables[FG_MAX_VARIABLES + 1]; /* from malloc; number 0 is the result */
} image_run;

static bool read_source(const image_run *run, const fg_invocation *invocation, const fg_node *node,
                        double *out) {
    size_t size = fg_shape_size(node->out);
    if (node->op == FG_OP_VARIABLE) {
        const double *variable = run->variables[invocation->inputs[node->source.index]];
        return variable && memcpy(out, variable, size * sizeof *out);
    }
    float *values = malloc(size * sizeof *values);
    if (!values)
        return false;
    fg_source_values(run->model, invocation, node, run->batch, run->position, values);
    for (size_t i = 0; i < size; i++)
        out[i] = values[i];
    free(values);
    return true;
}

static bool compute(const fg_network *network, const fg_node *node, computed *known) {
    const fg_graph *graph = &network->graph;
    fg_array operands[FG_OPERAND_COUNT];
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
        fg_operand operand = node->operands[slot];
        if (fg_value_is_constant(graph, operand.value))
            operands[slot] = fg_network_constant(network, operand);
        else
            operands[slot] = (fg_array){known[operand.value].values + operand.offset, FG_FLOAT64};
    }
    bool done = fg_reference_node(node, operands, known[node->output].values);
    for (const fg_operand *operand = node->operands; operand < node->operands + FG_OPERAND_COUNT; operand++)
        if (++known[operand->value].readers_done == graph->values[operand->value].readers) {
            free(known[operand->value].values);
            known[operand->value].values = NULL;
        }
    return done;
}

static bool invoke(image_run *run, const fg_invocation *invocation) {
    const fg_network *network = &run->model->networks[invocation->network];
    const fg_graph *graph = &network->graph;
    computed *known = calloc((size_t)graph->value_count, sizeof *known);
    if (!known)
        return false;
    bool done = true;
    for (const fg_node *node = graph->nodes; done && node < graph->nodes + graph->node_count; node++) {
        double *out = known[node->output].values = malloc(fg_shape_size(node->out) * sizeof *out);
        done = out && (fg_node_is_source(node) ? read_source(run, invocation, node, out)
                                               : compute(network, node, known));
        if (done && run->observe)
            run->observe(run->context, node, out);
    }
    free(run->variables[invocation->output]);
    run->variables[invocation->output] = known[graph->output].values;
    for (int i = 0; i < graph->value_count; i++)
        if (i != graph->output)
            free(known[i].values);
    free(known);
    return done;
}

/* `result` may be NULL. */
static bool run_list(image_run *run, double *result) {
    bool done = true;
    for (int i = 0; done && i < run->model->invocations.count; i++)
        done = invoke(run, &run->model->invocations.at[i]);
    if (done && result && run->variables[0])
        memcpy(result, run->variables[0], fg_shape_size(fg_model_image(run->model)) * sizeof *result);
    for (size_t i = 0; i < FG_LENGTH(run->variables); i++)
        free(run->variables[i]);
    return done;
}

static fg_status status_of(bool done, fg_error *error) {
    return done ? FG_OK : FG_FAIL(error, FG_FAILURE, "out of memory for the float64 reference");
}

fg_status fg_reference_image(const fg_model *model, const fg_batch *batch, size_t position,
                             fg_reference_observer *observe, void *context, fg_error *error) {
    return status_of(run_list(&(image_run){model, batch, position, observe, context, {NULL}}, NULL), error);
}

fg_status fg_reference_batch(const fg_model *model, const fg_batch *batch, double *images, fg_error *error) {
    bool done = true;
#pragma omp parallel for schedule(dynamic) reduction(&& : done) if (batch->count > 1)
    for (size_t i = 0; i < batch->count; i++)
        done = run_list(&(image_run){.model = model, .batch = batch, .position = i},
                        images + i * fg_shape_size(fg_model_image(model))) &&
               done;
    return status_of(done, error);
}
