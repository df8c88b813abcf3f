/* Walks an ONNX graph from its inputs to its output, and decides what the two ends mean. */
#include "graph/simplify.h"
#include "import/onnx/onnx.h"
#include "import/onnx/operators.h"

#include <stdlib.h>
#include <string.h>

/* The memory for feature maps' positions follows the size of the files, so that a small file that declares
 * huge maps is refused at once. */
static void limit_positions(fg_import *import) {
    size_t limit =
        FG_MIN(((size_t)32 << 20) + 256 * import->graph.storage.file_bytes, FG_MAX_POSITIONS_BYTES);
    import->latent.positions.limit_bytes = import->label.positions.limit_bytes = limit;
}

static bool is_named_as_label(fg_wire name) {
    static const char *const words[] = {"label", "class", "cond", "hot"};
    char text[64] = "";
    memcpy(text, name.size ? (const char *)name.data : "", FG_MIN(name.size, sizeof text - 1));
    for (size_t i = 0; i < FG_LENGTH(words); i++)
        if (strcasestr(text, words[i]))
            return true;
    return strcmp(text, "y") == 0 || strcmp(text, "c") == 0;
}

/* One image's shape. An input with one axis is a batch of labels, or a latent that has no batch. */
static fg_status input_shape(const fg_graph_input *input, bool is_label, fg_list *shape, size_t *size,
                             fg_error *error) {
    *shape = input->shape;
    if (shape->count > 1 || (shape->count == 1 && is_label))
        shape->at[0] = 1;
    if (fg_shape_check(*shape, size, error) != FG_OK || *size == 0 || (shape->count == 0 && !is_label))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "input '%.*s' has shape %s (expected fixed sizes after the batch)",
                       FG_WIRE_TEXT(input->symbol->name), fg_list_format(input->shape).text);
    return FG_OK;
}

static int label_likeness(const fg_graph_input *input) {
    bool single = true;
    for (int axis = 1; axis < input->shape.count; axis++)
        single &= input->shape.at[axis] == 1;
    return 4 * !fg_type_is_float(input->type) + 2 * single + is_named_as_label(input->symbol->name);
}

static fg_status start_inputs(fg_import *import, fg_value values[2], fg_error *error) {
    const fg_graph *graph = &import->graph;
    int first =
        graph->input_count == 2 && label_likeness(&graph->inputs[0]) > label_likeness(&graph->inputs[1]);
    const fg_graph_input *latent = &graph->inputs[first];
    if (graph->input_count == 0 || !fg_type_is_float(latent->type))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "the output depends on no floating-point input (expected a latent)");
    fg_list shape;
    size_t size = 0;
    FG_TRY(input_shape(latent, false, &shape, &size, error));
    import->batch = latent->shape.count > 1 ? FG_MAX(latent->shape.at[0], 1) : 1;
    import->latent.model->latent_size = (int)size;
    latent->symbol->value = &values[0];
    FG_TRY(fg_chain_restart(&import->latent, shape, &values[0], error));
    if (graph->input_count == 1)
        return FG_OK;
    const fg_graph_input *label = &graph->inputs[!first];
    FG_TRY(input_shape(label, true, &shape, &size, error));
    label->symbol->value = &values[1];
    return fg_label_input(import, shape, size, &values[1], error);
}

static fg_status run_nodes(fg_import *import, fg_error *error) {
    for (size_t i = 0; i < import->graph.node_count; i++) {
        const fg_node *node = &import->graph.nodes[i];
        fg_status status = node->output->needed ? fg_operator_run(import, node, error) : FG_OK;
        if (status != FG_OK) {
            fg_wire name = node->name.size ? node->name : node->output->name;
            fg_error_prefix(error, "node %zu '%.*s' (%.*s)", i, FG_WIRE_TEXT(name),
                            FG_WIRE_TEXT(node->operation));
            return status;
        }
        limit_positions(import);
    }
    return FG_OK;
}

/* Gives the output four axes. A flat one becomes 1x1xN, until the user states its shape. */
static fg_status shape_image(fg_tensor *output, fg_error *error) {
    fg_list found = output->shape;
    int first = found.count && found.at[0] == 1;
    const int64_t *sides = found.at + first;
    if (found.count - first > 3)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "one image's output has shape %s (expected at most 3 axes after the batch)",
                       fg_list_format(found).text);
    output->shape = (fg_list){4, {1, 1, 1, (int64_t)output->size}};
    if (found.count - first > 1)
        output->shape = (fg_list){4, {1, sides[0], sides[1], found.count - first == 3 ? sides[2] : 1}};
    return FG_OK;
}

/* Where both ends are short enough to be the channels, the layers know: channels lie side by side. */
static bool has_channels_first(const fg_model *model, const fg_tensor *positions) {
    const int64_t *sides = positions->shape.at;
    if (sides[1] > FG_MAX_IMAGE_CHANNELS || sides[3] > FG_MAX_IMAGE_CHANNELS)
        return sides[1] <= FG_MAX_IMAGE_CHANNELS;
    fg_shape last = model->layer_count ? fg_model_image(model) : (fg_shape){1, 1, 0};
    if (last.height * last.width == 1 || (last.channels == sides[1]) != (last.channels == sides[3]))
        return last.channels != sides[3];
    return sides[3] == 1 || llabs(fg_tensor_integer(positions, 1) - fg_tensor_integer(positions, 0)) != 1;
}

/* Tanh and Sigmoid bound the output, and a scale and shift after them move the bounds. */
static void find_range(fg_model *model) {
    float scale = 1;
    float shift = 0;
    model->low = -1;
    model->high = 1;
    for (int i = model->layer_count; i-- > 0;) {
        const fg_layer *layer = &model->layers[i];
        fg_activation_kind kind = layer->activation.kind;
        if (kind == FG_ACTIVATION_TANH || kind == FG_ACTIVATION_SIGMOID) {
            float from = shift - (kind == FG_ACTIVATION_TANH ? scale : 0);
            if (scale > 0 && isfinite(from + scale) && from < shift + scale) {
                model->low = from;
                model->high = shift + scale;
            }
            return;
        }
        if (kind == FG_ACTIVATION_NONE && layer->kind == FG_LAYER_AFFINE && layer->period == 1) {
            shift += scale * model->parameters[layer->bias];
            scale *= model->parameters[layer->weights];
        } else if (kind != FG_ACTIVATION_NONE || fg_layer_bias_count(layer)) {
            return;
        }
    }
}

static fg_status finish_output(fg_import *import, fg_error *error) {
    const fg_graph *graph = &import->graph;
    fg_model *model = import->latent.model;
    if (graph->output_count != 1)
        return FG_FAIL(error, FG_BAD_INPUT, "the graph has %zu outputs (expected the image alone)",
                       graph->output_count);
    fg_value output = graph->output && graph->output->value ? *graph->output->value : (fg_value){0};
    if (output.chain != &import->latent || output.stage != import->latent.stage)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "the output is not the end of one chain of layers from the latent");
    FG_TRY(shape_image(&output.tensor, error));
    bool flat = output.tensor.shape.at[3] == (int64_t)output.tensor.size;
    bool channels_first = !flat && has_channels_first(model, &output.tensor);
    if (!flat && output.tensor.shape.at[channels_first ? 1 : 3] > FG_MAX_IMAGE_CHANNELS)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "one image's output has shape %s (expected 1 to %d channels, first or last)",
                       fg_list_format(output.tensor.shape).text, FG_MAX_IMAGE_CHANNELS);
    FG_TRY(fg_chain_finish(&output, channels_first, error));
    find_range(model);
    return FG_OK;
}

static fg_status import_graph(fg_import *import, fg_error *error) {
    fg_value inputs[2];
    limit_positions(import);
    FG_TRY(start_inputs(import, inputs, error));
    FG_TRY(run_nodes(import, error));
    return finish_output(import, error);
}

fg_status fg_onnx_read(fg_bytes file, const char *path, fg_model *model, fg_error *error) {
    *model = (fg_model){.distribution = FG_DISTRIBUTION_NORMAL};
    fg_import import = {.latent = fg_chain_start(model)};
    import.label = fg_chain_start(&import.label_model);
    fg_status status = fg_graph_read((fg_wire){file.data, file.size}, path, &import.graph, error);
    if (status == FG_OK)
        status = import_graph(&import, error);
    fg_storage_close(&import.graph.storage);
    fg_arena_clear(&import.latent.positions);
    fg_arena_clear(&import.label.positions);
    fg_model_free(&import.label_model);
    return status == FG_OK ? fg_model_simplify(model, error) : status;
}
