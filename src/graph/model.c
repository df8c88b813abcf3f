#include "graph/model.h"

#include <stdarg.h>
#include <stdlib.h>

void fg_model_free(fg_model *model) {
    free(model->class_names);
    for (int i = 0; i < model->network_count; i++)
        fg_network_free(&model->networks[i]);
    free(model->invocations.at);
    free(model->calibration.at);
    free(model->probe_rows);
    model->invocations = model->calibration = (fg_invocation_list){0};
    model->probe_rows = NULL;
    model->network_count = model->variable_count = model->probe_row_count = 0;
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

fg_status fg_model_add_network(fg_model *model, fg_network *network, const char *name, int *index,
                               fg_error *error) {
    if (model->network_count == FG_MAX_NETWORKS) {
        fg_network_free(network);
        return FG_FAIL(error, FG_BAD_INPUT, "the job needs more than the limit of %d networks",
                       FG_MAX_NETWORKS);
    }
    fg_network *own = &model->networks[ *index = model->network_count++];
    *own = *network;
    snprintf(own->name, sizeof own->name, "%s", name);
    *network = (fg_network){0};
    model->draws_noise |= fg_network_has(own, FG_OP_NOISE);
    return FG_OK;
}

fg_status fg_model_add_variable(fg_model *model, size_t size, int *variable, fg_error *error) {
    if (model->variable_count == FG_MAX_VARIABLES)
        return FG_FAIL(error, FG_BAD_INPUT, "the job needs more than the limit of %d variables",
                       FG_MAX_VARIABLES);
    model->variable_sizes[ *variable = ++model->variable_count] = size;
    return FG_OK;
}

fg_status fg_model_finish(fg_model *model, fg_builder *builder) {
    fg_network network = {0};
    fg_invocation only = {0};
    fg_status status = fg_network_finish(&network, builder);
    if (status != FG_OK) {
        fg_network_free(&network);
        return status;
    }
    fg_model_free(model);
    FG_TRY(fg_model_add_network(model, &network, "generator", &only.network, builder->error));
    return fg_invocations_append(&model->invocations, only, builder->error);
}

bool fg_model_wants_probe_rows(const fg_model *model) {
    int long_sides = 0;
    for (int axis = 0; axis < model->latent_rank; axis++)
        long_sides += model->latent_sides[axis] > 1;
    return model->input_count > 0 || model->latent_is_integer ||
           (long_sides > 1 && !fg_model_is_sampler(model));
}

fg_status fg_model_set_probe_rows(fg_model *model, const float *rows, int count, fg_error *error) {
    size_t bytes = (size_t)FG_MIN(count, FG_PROBE_ROWS) * (size_t)model->row_size * sizeof *rows;
    float *copy = malloc(FG_MAX(bytes, 1));
    if (!copy)
        return FG_FAIL(error, FG_FAILURE, "out of memory for %d rows of inputs", count);
    free(model->probe_rows);
    model->probe_rows = memcpy(copy, rows, bytes);
    model->probe_row_count = FG_MIN(count, FG_PROBE_ROWS);
    return FG_OK;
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

int fg_model_first_layer_of(const fg_model *model, int network) {
    int layers = 0;
    for (int i = 0; i < network; i++)
        layers += model->networks[i].layer_count;
    return layers;
}

int fg_model_find_layer(const fg_model *model, int layer, int *node) {
    int network = 0;
    while (layer >= model->networks[network].layer_count)
        layer -= model->networks[network++].layer_count;
    *node = fg_network_first_layer(&model->networks[network]) + layer;
    return network;
}

const fg_node *fg_model_layer(const fg_model *model, int layer) {
    int node = 0, network = fg_model_find_layer(model, layer, &node);
    return &model->networks[network].graph.nodes[node];
}

double fg_model_flops(const fg_model *model) {
    double flops = 0;
    for (int i = 0; i < model->network_count; i++)
        flops += fg_invocations_of(&model->invocations, i) * fg_network_flops(&model->networks[i]);
    return flops;
}

size_t fg_model_constant_bytes(const fg_model *model) {
    size_t bytes = 0;
    for (int i = 0; i < model->network_count; i++)
        bytes += model->networks[i].constant_bytes;
    return bytes;
}
