/* How an operator's function reads its attributes and makes its result. */
#include "import/onnx/operators.h"

#include <stdio.h>
#include <string.h>

static const fg_attribute *find_attribute(const fg_call *call, const char *name) {
    for (int i = 0; i < call->attribute_count; i++)
        if (fg_wire_is(call->attributes[i].name, name))
            return &call->attributes[i];
    return NULL;
}

const fg_tensor *fg_call_tensor(const fg_call *call, int index, const char *name) {
    const fg_attribute *attribute = find_attribute(call, name);
    const fg_tensor *tensor = attribute ? &attribute->tensor : NULL;
    if (index >= 0 && call->inputs[index])
        tensor = &call->inputs[index]->tensor;
    return tensor && tensor->size ? tensor : NULL;
}

double fg_call_number(const fg_call *call, int index, const char *name, double otherwise) {
    const fg_tensor *tensor = fg_call_tensor(call, index, name);
    return tensor ? fg_tensor_at(tensor, 0) : otherwise;
}

int64_t fg_call_integer(const fg_call *call, const char *name, int64_t otherwise) {
    const fg_tensor *tensor = fg_call_tensor(call, -1, name);
    return tensor ? fg_tensor_integer(tensor, 0) : otherwise;
}

fg_status fg_call_list(const fg_call *call, int index, const char *name, fg_list *list) {
    const fg_tensor *tensor = fg_call_tensor(call, index, name);
    if (!tensor)
        return FG_OK;
    if (tensor->size > FG_LENGTH(list->at))
        return FG_REFUSE(call, "%s has %zu values (expected at most %zu)", name, tensor->size,
                         FG_LENGTH(list->at));
    *list = (fg_list){.count = (int)tensor->size};
    for (size_t i = 0; i < tensor->size; i++)
        list->at[i] = fg_tensor_integer(tensor, i);
    return FG_OK;
}

fg_status fg_call_choice(const fg_call *call, const char *name, const char *const *choices, int *choice) {
    const fg_attribute *attribute = find_attribute(call, name);
    char expected[256] = "";
    for (*choice = 0; choices[*choice]; ++*choice) {
        if (!attribute || !attribute->text.size || fg_wire_is(attribute->text, choices[*choice]))
            return FG_OK;
        size_t used = strlen(expected);
        const char *separator = choices[*choice + 1] ? ", " : " or ";
        snprintf(expected + used, sizeof expected - used, "%s%s", used ? separator : "", choices[*choice]);
    }
    fg_wire found = attribute ? attribute->text : (fg_wire){0};
    return FG_REFUSE(call, "attribute %s is '%.*s' (expected %s)", name, FG_WIRE_TEXT(found), expected);
}

fg_status fg_call_axes(const fg_call *call, const char *name, int rank, fg_list *axes) {
    fg_list given = *axes;
    unsigned seen = 0;
    for (int i = 0; i < axes->count; i++) {
        int64_t axis = given.at[i] + (given.at[i] < 0 ? rank : 0);
        if (axis < 0 || axis >= rank || rank > FG_MAX_RANK || seen >> axis & 1)
            return FG_REFUSE(call, "%s is %s (expected distinct axes of a tensor with %d)", name,
                             fg_list_format(given).text, FG_MIN(rank, FG_MAX_RANK));
        seen |= 1u << axis;
        axes->at[i] = axis;
    }
    return FG_OK;
}

fg_status fg_call_axis(const fg_call *call, int64_t otherwise, int rank, int *axis) {
    fg_list axes = {1, {fg_call_integer(call, "axis", otherwise)}};
    FG_TRY(fg_call_axes(call, "axis", rank, &axes));
    *axis = (int)axes.at[0];
    return FG_OK;
}

fg_arena *fg_call_arena(fg_call *call) {
    return call->result.chain ? &call->result.chain->positions : &call->import->graph.storage.arena;
}

fg_status fg_call_constant(fg_call *call, fg_type type, fg_list shape) {
    call->result = (fg_value){0};
    return fg_tensor_create(fg_call_arena(call), type, shape, &call->result.tensor, call->error);
}

fg_status fg_call_finite(const fg_call *call, int index) {
    const fg_tensor *tensor = fg_call_tensor(call, index, "");
    for (size_t i = 0; tensor && i < tensor->size; i++)
        if (!isfinite(fg_tensor_at(tensor, i)))
            return FG_REFUSE(call, "value %zu of input %d is %g (expected a finite number)", i, index,
                             fg_tensor_at(tensor, i));
    return FG_OK;
}

fg_status fg_call_add_layer(fg_call *call, fg_layer layer, bool channels_first, float **weights,
                            float **bias) {
    fg_model *model = call->result.chain->model;
    fg_layer *added = NULL;
    FG_TRY(fg_model_add_layer(model, layer, &added, call->error));
    *weights = model->parameters + added->weights;
    *bias = model->parameters + added->bias;
    return fg_chain_output(call->result.chain, channels_first, &call->result, call->error);
}
