#include "import/onnx/feature_network.h"

#include "base/allocate.h"
#include "base/crc32.h"
#include "graph/passes/passes.h"
#include "import/onnx/inputs.h"
#include "import/onnx/nodes.h"

/* Field numbers from onnx.proto. */
enum {
    MODEL_METADATA = 14,
    METADATA_KEY = 1,
    METADATA_VALUE = 2,
};

/* Empty if the graph has no such output. */
static fg_wire output_name(fg_wire graph, fg_feature_output output) {
    for (fg_field field; fg_wire_next(&graph, FG_GRAPH_OUTPUT, &field);) {
        fg_wire name = fg_wire_field(field.bytes, FG_VALUE_NAME).bytes;
        if (output == FG_OUTPUT_FEATURES ||
            fg_wire_is(name, output == FG_OUTPUT_LOGITS ? "logits" : "spatial"))
            return name;
    }
    return (fg_wire){0};
}

fg_feature_interface fg_feature_network_peek(fg_bytes file) {
    fg_feature_interface interface = {0};
    fg_wire model = {file.data, file.size}, graph = fg_wire_field(model, FG_MODEL_GRAPH).bytes;
    for (fg_feature_output output = 0; output < FG_FEATURE_OUTPUTS; output++)
        interface.has[output] = output_name(graph, output).size > 0;
    for (fg_field entry; fg_wire_next(&model, MODEL_METADATA, &entry);)
        if (fg_wire_is(fg_wire_field(entry.bytes, METADATA_KEY).bytes, "convention"))
            snprintf(interface.convention, sizeof interface.convention, "%.*s",
                     FG_WIRE_TEXT(fg_wire_field(entry.bytes, METADATA_VALUE).bytes));
    return interface;
}

static fg_tensor flat_output(fg_import *import, fg_symbol *symbol) {
    fg_tracer *tracer = &import->tracer;
    const fg_traced *value = fg_symbol_value(import, symbol);
    if (!value || value->items || fg_tensor_is_constant(tracer, &value->tensor))
        return fg_tracer_refuse(tracer, "the output '%.*s' does not depend on the image",
                                FG_WIRE_TEXT(symbol->name));
    int64_t size = fg_tensor_size(&value->tensor);
    if (size < 1 || size > FG_MAX_FEATURES)
        return fg_tracer_refuse(tracer, "the output '%.*s' has %lld values for an image (the limit is %d)",
                                FG_WIRE_TEXT(symbol->name), (long long)size, FG_MAX_FEATURES);
    return fg_tensor_reshape(tracer, value->tensor, (fg_list){1, {size}});
}

static void follow_graph(fg_import *import, fg_shape image, const bool *wanted, fg_assumptions *assumed,
                         int *sizes) {
    fg_tracer *tracer = &import->tracer;
    fg_wire graph = fg_wire_field(import->file, FG_MODEL_GRAPH).bytes;
    fg_scope scope = {0};
    fg_scope_open(&scope, &import->storage, graph, false);
    fg_symbol *symbols[FG_FEATURE_OUTPUTS] = {0};
    for (fg_feature_output i = 0; i < FG_FEATURE_OUTPUTS && !fg_tracer_failed(tracer); i++) {
        fg_wire name = output_name(graph, i);
        if (wanted[i] && (symbols[i] = fg_scope_find(&scope, name)))
            fg_scope_mark_needed(&scope, symbols[i]);
        else if (wanted[i])
            fg_tracer_refuse(tracer, "nothing makes the output '%.*s'", FG_WIRE_TEXT(name));
    }
    if (fg_tracer_failed(tracer))
        return;
    fg_check_operators(import, &scope);
    fg_model_options options = {.latent_rank = 3,
                                .latent_sides = {image.channels, image.height, image.width}};
    bool was_sound = !fg_tracer_failed(tracer);
    fg_start_inputs(import, &scope, graph, &options, assumed, import->model);
    if (was_sound && fg_tracer_failed(tracer))
        fg_error_prefix(tracer->builder.error, "it cannot take images of %d x %d pixels", image.width,
                        image.height);
    if (import->model->input_count > 0)
        fg_tracer_refuse(tracer, "it also has the input '%s' (expected only images)",
                         import->model->inputs[0].name);
    fg_run_nodes(import, &scope);
    fg_tensor row = {0};
    for (int i = 0; i < FG_FEATURE_OUTPUTS && !fg_tracer_failed(tracer); i++) {
        fg_tensor output = symbols[i] ? flat_output(import, symbols[i]) : (fg_tensor){0};
        sizes[i] = (int)output.shape.at[0];
        if (symbols[i])
            row = i == FG_OUTPUT_FEATURES ? output : fg_tensor_concat(tracer, row, output, 0);
    }
    if (fg_tracer_failed(tracer))
        return;
    fg_shape flat = {1, 1, (int)fg_tensor_size(&row)};
    int output = fg_tensor_map(tracer, row, flat).value;
    tracer->builder.graph.output = output;
    fg_builder_tidy(&tracer->builder);
    fg_run_passes(&tracer->builder, flat);
}

fg_status fg_feature_network_read(fg_bytes file, const char *path, fg_shape image,
                                  const bool wanted[FG_FEATURE_OUTPUTS], fg_feature_network *read,
                                  fg_error *error) {
    fg_model *inputs; /* only describes them */
    FG_TRY(FG_ALLOCATE(inputs, 1, "the feature network", error));
    fg_role role = {.kind = FG_ROLE_DECODER}; /* which also reads one map from a variable */
    fg_assumptions assumed = {.any_batch = true, .noise_has_batch = true};
    fg_status status = FG_OK;
    for (bool again = true; again; assumed.any_batch = false) {
        *inputs = (fg_model){0};
        fg_import import = {.tracer.builder = fg_builder_start(error), .model = inputs, .role = &role};
        import.file = (fg_wire){file.data, file.size};
        import.opset = fg_model_opset(import.file);
        import.storage = fg_storage_open(path, file.size, &import.tracer);
        follow_graph(&import, image, wanted, &assumed, read->sizes);
        read->crc32 = fg_storage_crc32(&import.storage, fg_crc32(0, file.data, file.size));
        if (import.noise_count > 0)
            fg_tracer_refuse(&import.tracer, "it draws noise (export it in evaluation mode)");
        status = fg_network_finish(&read->network, &import.tracer.builder);
        /* A file may call its batch symbolic, and have a 1 in its shapes all the same. */
        again = status == FG_BAD_INPUT && assumed.any_batch && !import.mixes_images;
        fg_tracer_free(&import.tracer);
        fg_storage_close(&import.storage);
    }
    free(inputs);
    if (status != FG_OK)
        fg_error_prefix(error, "%s", path);
    return status;
}
