/* Follows an ONNX graph from its inputs to its output, and decides what that output is as an image. */
#include "graph/passes/passes.h"
#include "import/analysis.h"
#include "import/label_tables.h"
#include "import/onnx/index_limits.h"
#include "import/onnx/inputs.h"
#include "import/onnx/nodes.h"
#include "import/onnx/onnx.h"

#include <stdlib.h>

enum {
    OLDEST_OPSET = 6,
};

static fg_symbol *find_output(fg_import *import, const fg_scope *scope, fg_wire graph,
                              const fg_model_options *options) {
    fg_field output;
    for (fg_wire rest = graph; fg_wire_next(&rest, FG_GRAPH_OUTPUT, &output);) {
        fg_wire name = fg_wire_field(output.bytes, FG_VALUE_NAME).bytes;
        if (options->output_name && !fg_wire_is(name, options->output_name))
            continue;
        fg_symbol *symbol = fg_scope_find(scope, name);
        if (!symbol)
            fg_tracer_refuse(&import->tracer, "nothing makes the output '%.*s'", FG_WIRE_TEXT(name));
        return symbol;
    }
    if (options->output_name)
        fg_tracer_refuse(&import->tracer, "it has no output '%s' (expected one of %s)", options->output_name,
                         fg_list_names(scope, graph, FG_GRAPH_OUTPUT).message);
    fg_tracer_refuse(&import->tracer, "the graph has no output");
    return NULL;
}

/* Where both the first and the last side are short enough to be the channels, the last layer decides, since
 * it stores its channels side by side. */
static bool has_channels_first(const fg_tracer *tracer, const fg_tensor *image) {
    const int64_t *sides = image->shape.at;
    if (sides[0] > FG_MAX_IMAGE_CHANNELS || sides[2] > FG_MAX_IMAGE_CHANNELS)
        return sides[0] <= FG_MAX_IMAGE_CHANNELS;
    fg_shape last = fg_value_shape(&tracer->builder.graph, image->view.start.value);
    if (fg_shape_pixels(last) == 1 || (last.channels == sides[0]) != (last.channels == sides[2]))
        return last.channels != sides[2];
    return sides[2] == 1 || abs(fg_access_position(&image->view.access, 1)) != 1;
}

static fg_tensor shape_prediction(fg_tracer *tracer, fg_tensor output) {
    if (output.shape.count != 4 || output.shape.at[0] != 1)
        return fg_tracer_refuse(tracer, "one image's output has shape %s (expected a denoiser's 1, C, H, W)",
                                fg_list_format(output.shape).text);
    return fg_tensor_transpose(tracer, fg_tensor_reshape(tracer, output, fg_list_remove(output.shape, 0)),
                               (fg_list){3, {1, 2, 0}});
}

/* A label that picks no row of a table may be any number. */
static void describe_label(const fg_import *import, bool has_label) {
    fg_role *role = import->role;
    role->label_rows = !has_label ? 0 : import->class_count ? import->class_count : FG_MAX_EXACT_INTEGER;
    role->label_is_one_hot &= has_label;
    role->class_count = role->label_is_one_hot ? role->label_rows : 0;
}

/* The output as height, width and channels. A flat one becomes 1x1xN, until the user states its shape. */
static fg_tensor shape_image(fg_import *import, const fg_traced *output, const fg_model_options *options) {
    fg_tracer *tracer = &import->tracer;
    if (!output || output->items || fg_tensor_is_constant(tracer, &output->tensor))
        return fg_tracer_refuse(tracer, "the output does not depend on the latent");
    if (import->role->kind == FG_ROLE_DENOISER)
        return shape_prediction(tracer, output->tensor);
    fg_tensor image = output->tensor;
    fg_list sides = image.shape;
    if (sides.count > 0 && sides.at[output->batch.axis] == 1)
        sides = fg_list_remove(sides, output->batch.axis);
    while (sides.count > 3 && sides.at[0] == 1)
        sides = fg_list_remove(sides, 0);
    if (sides.count == 4 && sides.at[1] == 1) /* a video of one frame: channels, frames, height, width */
        sides = fg_list_remove(sides, 1);
    if (sides.count > 3)
        return fg_tracer_refuse(tracer,
                                "one image's output has shape %s (expected at most 3 axes after the batch)",
                                fg_list_format(image.shape).text);
    if (sides.count < 2)
        sides = (fg_list){3, {1, 1, fg_tensor_size(&image)}};
    image = fg_tensor_reshape(tracer, image, sides.count == 2 ? fg_list_insert(sides, 2, 1) : sides);
    if (image.shape.at[2] == fg_tensor_size(&image))
        return image;
    if (sides.count == 3 && has_channels_first(tracer, &image))
        image = fg_tensor_transpose(tracer, image, (fg_list){3, {1, 2, 0}});
    if (image.shape.at[2] > FG_MAX_IMAGE_CHANNELS && !options->may_give_values)
        return fg_tracer_refuse(tracer,
                                "one image's output has shape %s (expected 1 to %d channels, first or last)",
                                fg_list_format(output->tensor.shape).text, FG_MAX_IMAGE_CHANNELS);
    return image;
}

/* The first output is the image unless the user names one. That would be wrong where it is only a latent or a
 * preview, which shows in another output that is a larger image. */
static void check_other_outputs(fg_import *import, const fg_scope *scope, fg_wire graph,
                                const fg_tensor *image) {
    fg_field field;
    fg_wire rest = graph;
    fg_wire_next(&rest, FG_GRAPH_OUTPUT, &field);
    while (fg_wire_next(&rest, FG_GRAPH_OUTPUT, &field)) {
        fg_list shape = fg_declared_input_of(scope, field.bytes).shape;
        if (shape.count == 4 && FG_MIN(shape.at[1], shape.at[3]) <= FG_MAX_IMAGE_CHANNELS &&
            (double)shape.at[1] * (double)shape.at[2] * (double)shape.at[3] > (double)fg_tensor_size(image))
            fg_tracer_refuse(
                &import->tracer,
                "of its outputs %s, the first is not the largest image; choose one with --model-output",
                fg_list_names(scope, graph, FG_GRAPH_OUTPUT).message);
    }
}

static void build_model(fg_import *import, fg_tensor image, fg_model *model) {
    fg_builder *builder = &import->tracer.builder;
    fg_shape shape = {(int)image.shape.at[0], (int)image.shape.at[1], (int)image.shape.at[2]};
    builder->graph.output = fg_tensor_map(&import->tracer, image, shape).value;

    fg_builder_tidy(builder);
    fg_analyze_graph(builder, model);
    if (image.numbers == FG_NUMBERS_BYTE) {
        model->low = 0;
        model->high = UINT8_MAX;
        model->range_is_known = true;
    }
    model->magnitude = model->range_is_known ? (model->high - model->low) / 2 : 0;
    if (import->norm_count > 0 && import->untrained_norm_count == import->norm_count)
        fg_model_add_note(
            model, true,
            "the statistics of batch norm look untrained: every mean is 0 and every variance 1; "
            "were the weights loaded before exporting?");
    if (import->role->kind != FG_ROLE_DENOISER) /* whose label may also be the null class */
        fg_tabulate_labels(builder, model->class_count);
    fg_run_passes(builder, shape);
}

/* Returns whether the assumptions held. If not, the one that failed is cleared. */
static bool follow_graph(fg_import *import, const fg_model_options *options, fg_assumptions *assumed,
                         fg_model *model) {
    fg_tracer *tracer = &import->tracer;
    fg_wire graph = fg_wire_field(import->file, FG_MODEL_GRAPH).bytes;
    fg_scope scope = {0};
    if (!fg_wire_whole(import->file) || !fg_wire_whole(graph))
        fg_tracer_refuse(tracer, "it starts as an ONNX model, but its %zu bytes are truncated or damaged",
                         import->file.size);
    if (import->opset < OLDEST_OPSET)
        fg_tracer_refuse(tracer, "opset %lld (expected %d or later)%s", (long long)import->opset,
                         OLDEST_OPSET, import->opset ? "" : "; is the file truncated?");
    fg_scope_open(&scope, &import->storage, graph, false);
    fg_symbol *output = find_output(import, &scope, graph, options);
    if (fg_tracer_failed(tracer))
        return true;
    fg_scope_mark_needed(&scope, output);
    fg_check_operators(import, &scope);
    fg_start_inputs(import, &scope, graph, options, assumed, model);
    fg_run_nodes(import, &scope);
    fg_tensor image = fg_tracer_failed(tracer)
                          ? (fg_tensor){0}
                          : shape_image(import, fg_symbol_value(import, output), options);

    /* Noise of three channels looks like a batch of three, so another batch is tried. */
    if (tracer->builder.status == FG_BAD_INPUT && assumed->any_batch && assumed->noise_has_batch &&
        import->guessed_noise_batch)
        return assumed->noise_has_batch = false;
    /* Many files call their batch symbolic, and then have a 1 in their shapes all the same. */
    if (tracer->builder.status == FG_BAD_INPUT && assumed->any_batch && !import->mixes_images)
        return assumed->any_batch = false;
    if (!fg_tracer_failed(tracer) && assumed->has_label && import->class_count == 0 &&
        options->class_count == 0)
        return assumed->has_label = false;
    if (!options->output_name && import->role->kind != FG_ROLE_DENOISER)
        check_other_outputs(import, &scope, graph, &image);
    if (import->role->kind == FG_ROLE_DENOISER)
        describe_label(import, assumed->has_label);
    else
        model->class_count = fg_count_classes(import, options->class_count, assumed->has_label);
    if (!fg_tracer_failed(tracer))
        build_model(import, image, model);
    return true;
}

fg_status fg_onnx_read(fg_bytes file, const char *path, const fg_model_options *options, fg_role *role,
                       fg_model *model, fg_error *error) {
    fg_assumptions assumed = {.has_label = true, .any_batch = true, .noise_has_batch = true};
    uint32_t crc = model->source_crc32;
    for (;;) {
        *model = (fg_model){.distribution = FG_DISTRIBUTION_NORMAL};
        fg_import import = {.tracer.builder = fg_builder_start(error),
                            .file = {file.data, file.size},
                            .model = model,
                            .role = role};
        import.opset = fg_model_opset(import.file);
        import.storage = fg_storage_open(path, file.size, &import.tracer);
        bool done = follow_graph(&import, options, &assumed, model);
        if (done && options->wants_fingerprint) {
            model->source_crc32 = fg_storage_crc32(&import.storage, crc);
            model->source_bytes = import.storage.file_bytes;
        }
        fg_status status = done ? fg_model_finish(model, &import.tracer.builder) : FG_OK;
        if (!done)
            fg_builder_free(&import.tracer.builder);
        fg_tracer_free(&import.tracer);
        fg_storage_close(&import.storage);
        if (done)
            return status;
    }
}
