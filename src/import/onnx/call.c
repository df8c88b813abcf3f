/* How an operator's function reads its attributes. */
#include "import/onnx/call.h"

static int find_attribute(const fg_call *call, const char *name) {
    int index = call->attribute_count - 1;
    while (index >= 0 && !fg_wire_is(call->attributes[index].name, name))
        index--;
    return index;
}

const fg_tensor *fg_call_tensor(const fg_call *call, int index, const char *name) {
    int attribute = find_attribute(call, name);
    const fg_tensor *tensor = attribute < 0 ? NULL : &call->attributes[attribute].numbers;
    if (index >= 0 && call->inputs[index])
        tensor = &call->inputs[index]->tensor;
    return tensor && fg_tensor_size(tensor) ? tensor : NULL;
}

double fg_call_number(const fg_call *call, int index, const char *name, double otherwise) {
    const fg_tensor *tensor = fg_call_tensor(call, index, name);
    return tensor ? fg_tensor_at(call->tracer, tensor, 0) : otherwise;
}

int64_t fg_call_integer(const fg_call *call, const char *name, int64_t otherwise) {
    const fg_tensor *tensor = fg_call_tensor(call, -1, name);
    return tensor ? fg_tensor_integer(call->tracer, tensor, 0) : otherwise;
}

fg_list fg_call_list(const fg_call *call, int index, const char *name, fg_list otherwise) {
    const fg_tensor *tensor = fg_call_tensor(call, index, name);
    fg_list list = {0};
    if (tensor && fg_tensor_size(tensor) > (int64_t)FG_LENGTH(list.at))
        FG_REFUSE(call, "%s has %lld values (expected at most %zu)", name, (long long)fg_tensor_size(tensor),
                  FG_LENGTH(list.at));
    if (!tensor || fg_tracer_failed(call->tracer))
        return otherwise;
    for (; list.count < fg_tensor_size(tensor); list.count++)
        list.at[list.count] = fg_tensor_integer(call->tracer, tensor, list.count);
    return list;
}

fg_wire fg_call_text(const fg_call *call, const char *name) {
    int attribute = find_attribute(call, name);
    return attribute < 0 ? (fg_wire){0}
                         : fg_wire_field(call->attributes[attribute].message, FG_ATTRIBUTE_STRING).bytes;
}

int fg_call_choice(const fg_call *call, const char *name, const char *const *choices) {
    fg_wire found = fg_call_text(call, name);
    char expected[256] = "";
    for (int choice = 0; choices[choice]; choice++) {
        if (!found.size || fg_wire_is(found, choices[choice]))
            return choice;
        size_t used = strlen(expected);
        const char *separator = choices[choice + 1] ? ", " : " or ";
        snprintf(expected + used, sizeof expected - used, "%s%s", used ? separator : "", choices[choice]);
    }
    FG_REFUSE(call, "attribute %s is '%.*s' (expected %s)", name, FG_WIRE_TEXT(found), expected);
    return 0;
}

fg_list fg_call_axes(const fg_call *call, const char *name, int rank, fg_list axes) {
    fg_list counted = {0};
    for (int i = 0; i < axes.count; i++) {
        int64_t axis = axes.at[i] + (axes.at[i] < 0 ? rank : 0);
        if (axis < 0 || axis >= rank || rank > FG_MAX_AXES || fg_list_contains(counted, axis))
            FG_REFUSE(call, "%s is %s (expected distinct axes of a tensor with %d)", name,
                      fg_list_format(axes).text, FG_MIN(rank, FG_MAX_AXES));
        counted.at[counted.count++] = axis;
    }
    return fg_tracer_failed(call->tracer) ? (fg_list){0} : counted;
}

int fg_call_axis(const fg_call *call, int64_t otherwise, int rank) {
    fg_list axes = fg_call_axes(call, "axis", rank, (fg_list){1, {fg_call_integer(call, "axis", otherwise)}});
    return axes.count ? (int)axes.at[0] : -1;
}

float fg_call_parameter(const fg_call *call, int index) {
    const char *name = call->entry->parameters[index].name;
    float value = (float)fg_call_number(call, -1, name ? name : "", call->entry->parameters[index].otherwise);
    if (!isfinite(value))
        FG_REFUSE(call, "attribute %s is %g (expected a finite number)", name, (double)value);
    return value;
}
