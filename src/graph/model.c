#include "graph/model.h"

#include "cpu/finite.h"
#include "graph/access.h"

#include <stdarg.h>
#include <stdlib.h>

enum {
    CONSTANT_ALIGNMENT = 16,
};

void fg_model_free(fg_model *model) {
    free(model->parameters);
    free(model->graph.values);
    free(model->graph.nodes);
    model->parameters = NULL;
    model->graph = (fg_graph){0};
}

fg_builder fg_model_start(fg_model *model, int latent_size, fg_error *error) {
    model->latent_size = model->row_size = model->latent_sides[0] = latent_size;
    model->latent_rank = 1;
    model->distribution = FG_DISTRIBUTION_UNIFORM;
    model->low = -1;
    model->high = 1;
    model->range_is_known = true;
    fg_builder builder = fg_builder_start(error);
    builder.graph.output =
        fg_builder_add_node(&builder, fg_node_of(FG_OP_LATENT, (fg_shape){1, 1, latent_size}));
    return builder;
}

static bool reads_label(const fg_graph *graph, const fg_node *node) {
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
        const fg_node *producer = fg_value_producer(graph, node->operands[slot].value);
        if (producer && (producer->op == FG_OP_LABEL || producer->op == FG_OP_EMBEDDING))
            return true;
    }
    return false;
}

static int count_layers(const fg_graph *graph) {
    const fg_node *node = graph->nodes, *last = graph->nodes + graph->node_count - 1;
    while (node < last &&
           (node->op <= FG_OP_CONCAT || (!fg_node_has_weights(node) && reads_label(graph, node))))
        node++;
    return (int)(last - node) + 1;
}

/* Finite numbers can still overflow when scales are folded into them. */
static void check_weights(const fg_model *model, fg_builder *builder) {
    for (int i = 0; i < model->layer_count; i++)
        for (int slot = FG_OPERAND_B; slot <= FG_OPERAND_BIAS; slot++) {
            const fg_node *node = fg_model_layer(model, i);
            fg_operand whole = {node->operands[slot].value, 0};
            size_t size = (size_t)model->graph.values[whole.value].size;
            if (whole.value && fg_node_has_epilogue(node) &&
                fg_value_is_constant(&model->graph, whole.value) &&
                fg_first_not_finite(fg_model_constant(model, whole), size) < size)
                FG_BUILDER_REFUSE(builder, "layer %d: its scaled weights overflow float32", i);
        }
}

/* Each constant is freed as soon as it is copied, so that the weights are never held twice. */
static float *pack_constants(fg_builder *builder, size_t *count) {
    fg_graph *graph = &builder->graph;
    *count = 0;
    for (int i = 1; i < graph->value_count; i++)
        if (fg_value_is_constant(graph, i)) {
            graph->values[i].offset = *count;
            *count += FG_ROUND_UP((size_t)graph->values[i].size, CONSTANT_ALIGNMENT);
        }
    if (*count > FG_MAX_PARAMETERS)
        FG_BUILDER_REFUSE(builder, "the model needs more than the limit of %d parameters", FG_MAX_PARAMETERS);
    float *parameters = fg_builder_allocate(builder, *count, sizeof(float));
    for (int i = 1; parameters && i < graph->value_count; i++)
        if (fg_value_is_constant(graph, i)) {
            fg_access whole = fg_access_run(graph->values[i].size, 1);
            fg_builder_read(builder, (fg_operand){i, 0}, &whole, parameters + graph->values[i].offset);
            fg_builder_release(builder, i);
        }
    return parameters;
}

fg_status fg_model_finish(fg_model *model, fg_builder *builder) {
    fg_builder_tidy(builder);
    if (builder->status == FG_OK)
        builder->status = fg_graph_verify(&builder->graph, builder->error);
    if (builder->graph.node_count > FG_MAX_LAYERS)
        FG_BUILDER_REFUSE(builder, "the model has %d layers (expected at most the limit of %d)",
                          builder->graph.node_count, FG_MAX_LAYERS);
    size_t count = 0;
    float *parameters = builder->status == FG_OK ? pack_constants(builder, &count) : NULL;
    if (parameters) {
        fg_model_free(model);
        model->graph = builder->graph;
        builder->graph = (fg_graph){0};
        model->parameters = parameters;
        model->parameter_count = count;
        model->layer_count = count_layers(&model->graph);
        for (int i = 0; i < model->graph.node_count; i++)
            model->draws_noise |= model->graph.nodes[i].op == FG_OP_NOISE;
        check_weights(model, builder);
    }
    fg_builder_free(builder);
    return builder->status;
}

fg_builder fg_model_reopen(const fg_model *model, fg_error *error) {
    const fg_graph *graph = &model->graph;
    fg_builder builder = fg_builder_start(error);
    /* A finished graph numbers its values in the order of its nodes, so each gets its number again. */
    for (int i = 1; i < graph->value_count; i++)
        if (fg_value_is_constant(graph, i))
            fg_builder_borrow_constant(&builder,
                                       (fg_array){fg_model_constant(model, (fg_operand){i, 0}), false},
                                       (size_t)graph->values[i].size);
        else
            fg_builder_add_node(&builder, *fg_value_producer(graph, i));
    builder.graph.output = graph->output;
    return builder;
}

fg_status fg_model_serialize(const fg_model *model, void **bytes, size_t *size, fg_error *error) {
    size_t value_bytes = (size_t)model->graph.value_count * sizeof(fg_value);
    size_t node_bytes = (size_t)model->graph.node_count * sizeof(fg_node);
    *size = sizeof *model + value_bytes + node_bytes;
    char *to = *bytes = malloc(*size);
    if (!to)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the model's graph");
    to = mempcpy(to, model, sizeof *model);
    to = mempcpy(to, model->graph.values, value_bytes);
    memcpy(to, model->graph.nodes, node_bytes);
    return FG_OK;
}

fg_status fg_model_deserialize(const void *bytes, size_t size, fg_model *model, fg_error *error) {
    *model = (fg_model){0};
    memcpy(model, bytes, FG_MIN(size, sizeof *model));
    size_t value_bytes = (size_t)model->graph.value_count * sizeof(fg_value);
    size_t node_bytes = (size_t)model->graph.node_count * sizeof(fg_node);
    model->parameters = NULL;
    model->graph.values = NULL;
    model->graph.nodes = NULL;
    if (size != sizeof *model + value_bytes + node_bytes)
        return FG_FAIL(error, FG_FAILURE, "the model's graph comes from another build of facegen");
    model->graph.values = malloc(value_bytes);
    model->graph.nodes = malloc(node_bytes);
    if (!model->graph.values || !model->graph.nodes)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the model's graph");
    memcpy(model->graph.values, (const char *)bytes + sizeof *model, value_bytes);
    memcpy(model->graph.nodes, (const char *)bytes + sizeof *model + value_bytes, node_bytes);
    return fg_graph_verify(&model->graph, error);
}

void fg_model_add_note(fg_model *model, bool is_warning, const char *format, ...) {
    if (model->note_count == FG_MAX_NOTES)
        return;
    fg_model_note *note = &model->notes[model->note_count++];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note->text, sizeof note->text, format, arguments);
    va_end(arguments);
    fg_error line; /* names from the file may hold line breaks, which this replaces */
    fg_error_set(&line, "%s", note->text);
    memcpy(note->text, line.message, strlen(note->text));
    note->is_warning = is_warning;
}

double fg_model_flops(const fg_model *model) {
    double flops = 0;
    for (int i = 0; i < model->layer_count; i++)
        flops += fg_model_layer_flops(model, i);
    return flops;
}
