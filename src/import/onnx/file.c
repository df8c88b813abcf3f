#include "import/onnx/file.h"

#include "import/onnx/onnx.h"

#include <inttypes.h>

/* More field numbers from onnx.proto. */
enum {
    MODEL_OPSET = 8,
    OPSET_DOMAIN = 1,
    OPSET_VERSION = 2,
    ATTRIBUTE_FLOAT = 2,
    ATTRIBUTE_INT = 3,
    ATTRIBUTE_TENSOR = 5,
    ATTRIBUTE_FLOATS = 7,
    ATTRIBUTE_INTS = 8,
    ATTRIBUTE_TYPE = 20,
    TENSOR_NAME = 8,
    VALUE_TYPE = 2,
    TYPE_TENSOR = 1,
    TYPE_ELEMENT = 1,
    TYPE_SHAPE = 2,
    SHAPE_DIMENSION = 1,
    DIMENSION_VALUE = 1,
    DIMENSION_NAME = 2,
};

enum {
    MAX_NAMES = 1 << 18,
};

/* Writers put ir_version, a small number, first. The graph may be missing from a truncated file. */
bool fg_onnx_recognize(fg_bytes file, bool whole) {
    fg_wire model = {file.data, file.size};
    if (fg_wire_whole(model) && fg_wire_count(model, FG_MODEL_GRAPH))
        return true;
    return !whole && file.size > 2 && file.data[0] == 8 && file.data[1] < 32 &&
           file.data[2] % 8 == FG_WIRE_BYTES && file.data[2] / 8 <= MODEL_OPSET;
}

static fg_symbol **find_slot(const fg_scope *scope, fg_wire name) {
    uint64_t hash = 14695981039346656037u; /* FNV-1a */
    for (size_t i = 0; i < name.size; i++)
        hash = (hash ^ name.data[i]) * 1099511628211u;
    size_t slot = hash % scope->slot_count;
    while (scope->slots[slot] && !fg_wire_same(scope->slots[slot]->name, name))
        slot = (slot + 1) % scope->slot_count;
    return &scope->slots[slot];
}

fg_symbol *fg_scope_find(const fg_scope *scope, fg_wire name) {
    fg_symbol *symbol = NULL;
    for (; scope && scope->slots && !symbol && name.size; scope = scope->outer)
        symbol = *find_slot(scope, name);
    return symbol;
}

static void define(const fg_scope *scope, fg_storage *storage, fg_symbol symbol) {
    fg_symbol **slot = find_slot(scope, symbol.name);
    if (*slot)
        fg_tracer_refuse(storage->tracer, "the graph defines '%.*s' twice", FG_WIRE_TEXT(symbol.name));
    else if (symbol.name.size && (*slot = fg_storage_allocate(storage, 1, sizeof **slot)))
        **slot = symbol;
}

void fg_scope_open(fg_scope *scope, fg_storage *storage, fg_wire body, bool is_function) {
    uint64_t node_field = is_function ? FG_FUNCTION_FIELD_NODE : FG_GRAPH_NODE;
    uint64_t input_field = is_function ? FG_FUNCTION_FIELD_INPUT : FG_GRAPH_INPUT;
    fg_wire initializers = is_function ? (fg_wire){0} : body;
    fg_field field, output;
    size_t names = fg_wire_count(initializers, FG_GRAPH_INITIALIZER) + fg_wire_count(body, input_field),
           index = 0;
    for (fg_wire rest = body; fg_wire_next(&rest, node_field, &field); index++) {
        if (!fg_wire_whole(field.bytes) || fg_wire_count(field.bytes, FG_NODE_OUTPUT) == 0)
            fg_tracer_refuse(storage->tracer, "node %zu is malformed", index);
        names += fg_wire_count(field.bytes, FG_NODE_OUTPUT);
    }
    if (names > MAX_NAMES)
        fg_tracer_refuse(storage->tracer, "%zu nodes and tensors (expected at most %d)", names, MAX_NAMES);
    scope->slot_count = 2 * names + 1;
    scope->slots = fg_storage_allocate(storage, scope->slot_count, sizeof(void *));
    fg_scope_node *nodes = fg_storage_allocate(storage, index, sizeof *nodes);
    if (!scope->slots || !nodes)
        return;
    while (fg_wire_next(&initializers, FG_GRAPH_INITIALIZER, &field))
        define(
            scope, storage,
            (fg_symbol){.name = fg_wire_field(field.bytes, TENSOR_NAME).bytes, .initializer = field.bytes});
    for (fg_wire rest = body; fg_wire_next(&rest, input_field, &field);) {
        fg_wire name = is_function ? field.bytes : fg_wire_field(field.bytes, FG_VALUE_NAME).bytes;
        if (!*find_slot(scope, name)) /* old files list their initializers as inputs too */
            define(scope, storage, (fg_symbol){.name = name});
    }
    for (fg_wire rest = body; fg_wire_next(&rest, node_field, &field); scope->node_count++) {
        fg_scope_node *node = &nodes[scope->node_count];
        *node = (fg_scope_node){.message = field.bytes, .index = scope->node_count};
        while (fg_wire_next(&field.bytes, FG_NODE_OUTPUT, &output))
            define(scope, storage, (fg_symbol){.name = output.bytes, .producer = node});
    }
    fg_scope_sort(scope, storage, nodes);
}

int64_t fg_model_opset(fg_wire model) {
    int64_t version = 0;
    for (fg_field opset; fg_wire_next(&model, MODEL_OPSET, &opset);)
        if (fg_is_standard_domain(fg_wire_field(opset.bytes, OPSET_DOMAIN).bytes))
            version = (int64_t)fg_wire_field(opset.bytes, OPSET_VERSION).value;
    return version;
}

fg_wire fg_node_function(fg_wire model, fg_wire node) {
    static const uint64_t keys[][2] = {{FG_FUNCTION_FIELD_NAME, FG_NODE_OPERATOR},
                                       {FG_FUNCTION_FIELD_DOMAIN, FG_NODE_DOMAIN},
                                       {FG_FUNCTION_FIELD_OVERLOAD, FG_NODE_OVERLOAD}};
    for (fg_field function; fg_wire_next(&model, FG_MODEL_FUNCTION, &function);) {
        size_t same = 0;
        while (same < FG_LENGTH(keys) && fg_wire_same(fg_wire_field(function.bytes, keys[same][0]).bytes,
                                                      fg_wire_field(node, keys[same][1]).bytes))
            same++;
        if (same == FG_LENGTH(keys))
            return function.bytes;
    }
    return (fg_wire){0};
}

fg_tensor fg_attribute_numbers(fg_storage *storage, fg_wire attribute) {
    static const struct {
        uint64_t kind, field; /* AttributeProto's type, and where such a value is */
        fg_type type;
        bool single;
    } numeric[] = {{1, ATTRIBUTE_FLOAT, FG_TYPE_FLOAT, true},
                   {2, ATTRIBUTE_INT, FG_TYPE_INT64, true},
                   {6, ATTRIBUTE_FLOATS, FG_TYPE_FLOAT, false},
                   {7, ATTRIBUTE_INTS, FG_TYPE_INT64, false}};
    if (!fg_wire_whole(attribute))
        return fg_tracer_refuse(storage->tracer, "an attribute is malformed");
    if (fg_wire_count(attribute, ATTRIBUTE_TENSOR))
        return fg_storage_tensor(storage, fg_wire_field(attribute, ATTRIBUTE_TENSOR).bytes);
    for (size_t i = 0; i < FG_LENGTH(numeric); i++) {
        if (fg_wire_field(attribute, ATTRIBUTE_TYPE).value != numeric[i].kind)
            continue;
        fg_tensor tensor = fg_storage_numbers(storage, attribute, numeric[i].field, numeric[i].type);
        /* Some writers leave out a field that is zero. That gives value 0, which reads as zero. */
        return numeric[i].single ? fg_tensor_of(tensor.view.start.value, tensor.numbers, (fg_list){0})
                                 : tensor;
    }
    return fg_tensor_of(0, FG_NUMBERS_INTEGER, (fg_list){1, {0}});
}

fg_declared_input fg_declared_input_of(const fg_scope *scope, fg_wire value_info) {
    fg_wire type = fg_wire_field(fg_wire_field(value_info, VALUE_TYPE).bytes, TYPE_TENSOR).bytes;
    fg_wire shape = fg_wire_field(type, TYPE_SHAPE).bytes;
    fg_declared_input input = {.symbol = fg_scope_find(scope, fg_wire_field(value_info, FG_VALUE_NAME).bytes),
                               .type = (int64_t)fg_wire_field(type, TYPE_ELEMENT).value,
                               .shape_text = {"["}};
    char *text = input.shape_text.text;
    for (fg_field side; input.shape.count <= FG_MAX_AXES && fg_wire_next(&shape, SHAPE_DIMENSION, &side);) {
        int64_t size = FG_MAX((int64_t)fg_wire_field(side.bytes, DIMENSION_VALUE).value, 0);
        fg_wire name = fg_wire_field(side.bytes, DIMENSION_NAME).bytes;
        size_t used = strlen(text), room = sizeof input.shape_text.text - 1 - used;
        const char *separator = input.shape.count ? ", " : "";
        if (size)
            snprintf(text + used, room, "%s%" PRId64, separator, size);
        else
            snprintf(text + used, room, "%s%.*s%s", separator, FG_WIRE_TEXT(name), name.size ? "" : "?");
        input.shape.at[input.shape.count++] = size;
    }
    text[strlen(text)] = ']';
    return input;
}
