#include "import/diffusers/module.h"

#include <stdarg.h>

fg_module fg_submodule(const fg_module *parent, const char *format, ...) {
    fg_module child = *parent;
    size_t used = strlen(child.name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(child.name + used, sizeof child.name - used - 1, format, arguments);
    va_end(arguments);
    memcpy(child.name + strlen(child.name), ".", 2);
    return child;
}

static const fg_safetensor *take(const fg_module *module, const char *name, const uint8_t **data) {
    char whole[FG_JSON_KEY_BYTES];
    snprintf(whole, sizeof whole, "%s%s", module->name, name);
    return fg_weights_take(module->weights, whole, data);
}

/* The tensor then counts as read. */
static bool has_weight(const fg_module *module, const char *name) {
    const uint8_t *data = NULL;
    return take(module, name, &data) != NULL;
}

fg_tensor fg_module_tensor(const fg_module *module, const char *name, fg_list shape) {
    fg_tracer *tracer = module->tracer;
    const uint8_t *data = NULL;
    const fg_safetensor *found = take(module, name, &data);
    if (!found || fg_tracer_failed(tracer))
        return fg_tracer_refuse(tracer, "the weight '%s%s' is missing", module->name, name);
    fg_list sides = {.count = found->shape.rank};
    for (int axis = 0; axis < sides.count; axis++)
        sides.at[axis] = (int64_t)found->shape.sizes[axis];
    if (!fg_list_equal(sides, shape))
        return fg_tracer_refuse(tracer, "the weight '%s' has shape %s (expected %s, by config.json)",
                                found->name, fg_list_format(sides).text, fg_list_format(shape).text);
    if (found->kind != 'f' && found->kind != 'B')
        return fg_tracer_refuse(tracer, "the weight '%s' has the type %s (expected F32, F16, BF16 or F64)",
                                found->name, found->type);
    fg_array array = {data, found->kind == 'B'       ? FG_BFLOAT16
                            : found->item_bytes == 2 ? FG_FLOAT16
                            : found->item_bytes == 4 ? FG_FLOAT32
                                                     : FG_FLOAT64};
    size_t size = found->bytes / found->item_bytes;
    if (!fg_array_is_finite(array, size))
        return fg_tracer_refuse(tracer, "the weight '%s' holds NaN or infinity", found->name);
    return fg_tensor_of(fg_builder_borrow_constant(&tracer->builder, array, size), FG_NUMBERS_REAL, shape);
}

fg_parameters fg_module_parameters(const fg_module *module, const char *child, fg_list shape, bool has_bias) {
    fg_module own = fg_submodule(module, "%s", child);
    fg_parameters parameters = {.weight = fg_module_tensor(&own, "weight", shape), .has_bias = has_bias};
    if (has_bias)
        parameters.bias = fg_module_tensor(&own, "bias", (fg_list){1, {shape.at[0]}});
    return parameters;
}

static fg_tensor linear(const fg_module *module, const char *child, fg_tensor sequence, int outputs,
                        bool has_bias) {
    fg_list shape = {2, {outputs, sequence.shape.at[1]}};
    return fg_layer_linear(module->tracer, sequence, fg_module_parameters(module, child, shape, has_bias));
}

fg_tensor fg_module_linear(const fg_module *module, const char *child, fg_tensor sequence, int outputs) {
    return linear(module, child, sequence, outputs, true);
}

fg_tensor fg_module_conv(const fg_module *module, const char *child, fg_tensor map, int outputs, int kernel) {
    fg_list shape = {4, {outputs, map.shape.at[0], kernel, kernel}};
    return fg_layer_conv(module->tracer, map, fg_module_parameters(module, child, shape, true), 1, kernel / 2,
                         kernel / 2);
}

fg_tensor fg_module_group_norm(const fg_module *module, const char *child, fg_tensor map, int groups,
                               double epsilon) {
    fg_parameters parameters = fg_module_parameters(module, child, (fg_list){1, {map.shape.at[0]}}, true);
    return fg_layer_group_norm(module->tracer, map, groups, epsilon, parameters);
}

void fg_module_modulation(const fg_module *module, const char *child, fg_tensor condition, int size,
                          int count, unsigned scales, fg_tensor *vectors) {
    fg_tracer *tracer = module->tracer;
    int outputs = count * size;
    fg_parameters parameters =
        fg_module_parameters(module, child, (fg_list){2, {outputs, condition.shape.at[1]}}, true);
    fg_tensor ones;
    double *values = fg_tensor_create(tracer, FG_NUMBERS_REAL, (fg_list){1, {outputs}}, &ones);
    for (int i = 0; values && i < outputs; i++)
        values[i] = scales >> (i / size) & 1;
    parameters.bias = fg_tensor_binary(tracer, FG_FUNCTION_ADD, parameters.bias, ones);
    fg_tensor all = fg_layer_linear(tracer, condition, parameters);
    for (int i = 0; i < count; i++)
        vectors[i] = fg_tensor_slice(tracer, all, 1, (int64_t)i * size, size, 1);
}

fg_tensor fg_module_embedding(const fg_module *module, const char *child, fg_tensor number, int rows,
                              int size) {
    fg_tensor table = fg_module_parameters(module, child, (fg_list){2, {rows, size}}, false).weight;
    return fg_tensor_reshape(module->tracer, fg_tensor_take(module->tracer, table, 0, number),
                             (fg_list){2, {1, size}});
}

fg_tensor fg_module_time_embedding(const fg_module *module, const char *child, fg_tensor sinusoids,
                                   int size) {
    fg_module own = fg_submodule(module, "%s", child);
    fg_tensor hidden = fg_module_linear(&own, "linear_1", sinusoids, size);
    return fg_module_linear(&own, "linear_2", fg_tensor_unary(module->tracer, FG_FUNCTION_SILU, hidden),
                            size);
}

fg_tensor fg_module_self_attention(const fg_module *module, fg_tensor sequence, fg_shape map, int heads,
                                   int head_size, bool has_bias) {
    static const char *const names[][4] = {{"to_q", "to_k", "to_v", "to_out.0"},
                                           {"query", "key", "value", "proj_attn"}};
    const char *const *name = names[has_weight(module, "query.weight")]; /* before diffusers 0.18 */
    fg_tensor projections[3];
    for (int i = 0; i < 3; i++)
        projections[i] = linear(module, name[i], sequence, heads * head_size, has_bias);
    fg_tensor mixed = fg_layer_attention(module->tracer, projections, heads);
    mixed = fg_tensor_store(module->tracer, mixed, (fg_shape){map.height, map.width, heads * head_size});
    return fg_module_linear(module, name[3], mixed, map.channels);
}
