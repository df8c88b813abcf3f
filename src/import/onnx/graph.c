#include "import/onnx/graph.h"

#include "import/onnx/onnx.h"

#include <inttypes.h>

/* Field numbers from onnx.proto. */
enum {
    MODEL_GRAPH = 7,
    MODEL_OPSET = 8,
    OPSET_DOMAIN = 1,
    OPSET_VERSION = 2,
    GRAPH_NODE = 1,
    GRAPH_INITIALIZER = 5,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,
    NODE_INPUT = 1,
    NODE_OUTPUT = 2,
    NODE_NAME = 3,
    NODE_OPERATOR = 4,
    NODE_ATTRIBUTE = 5,
    NODE_DOMAIN = 7,
    ATTRIBUTE_NAME = 1,
    ATTRIBUTE_FLOAT = 2,
    ATTRIBUTE_INT = 3,
    ATTRIBUTE_STRING = 4,
    ATTRIBUTE_TENSOR = 5,
    ATTRIBUTE_FLOATS = 7,
    ATTRIBUTE_INTS = 8,
    ATTRIBUTE_TYPE = 20,
    TENSOR_NAME = 8,
    VALUE_NAME = 1,
    VALUE_TYPE = 2,
    TYPE_TENSOR = 1,
    TYPE_ELEMENT = 1,
    TYPE_SHAPE = 2,
    SHAPE_DIMENSION = 1,
    DIMENSION_VALUE = 1,
};

enum {
    OLDEST_OPSET = 6,
    MAX_NAMES = 1 << 16,
};

/* Writers put ir_version, a small number, first. The graph may be missing from a truncated file. */
bool fg_onnx_recognize(fg_bytes file, bool whole) {
    fg_wire model = {file.data, file.size};
    if (fg_wire_whole(model) && fg_wire_count(model, MODEL_GRAPH))
        return true;
    return !whole && file.size > 2 && file.data[0] == 8 && file.data[1] < 32 &&
           file.data[2] % 8 == FG_WIRE_BYTES && file.data[2] / 8 <= MODEL_OPSET;
}

static fg_symbol **find_slot(const fg_graph *graph, fg_wire name) {
    uint64_t hash = 14695981039346656037u; /* FNV-1a */
    for (size_t i = 0; i < name.size; i++)
        hash = (hash ^ name.data[i]) * 1099511628211u;
    size_t slot = hash % graph->symbol_slots;
    while (graph->symbols[slot] && !fg_wire_same(graph->symbols[slot]->name, name))
        slot = (slot + 1) % graph->symbol_slots;
    return &graph->symbols[slot];
}

static fg_status define(fg_graph *graph, fg_wire name, fg_symbol **symbol, fg_error *error) {
    fg_symbol **slot = find_slot(graph, name);
    if (*slot)
        return FG_FAIL(error, FG_BAD_INPUT, "the graph defines '%.*s' twice", FG_WIRE_TEXT(name));
    void *memory = NULL;
    FG_TRY(fg_arena_allocate(&graph->storage.arena, 1, sizeof **symbol, &memory, error));
    *slot = *symbol = memory;
    (*symbol)->name = name;
    return FG_OK;
}

static bool is_standard(fg_wire domain) {
    return domain.size == 0 || fg_wire_is(domain, "ai.onnx");
}

static fg_status read_opset(fg_wire model, fg_graph *graph, fg_error *error) {
    for (fg_field opset; fg_wire_next(&model, MODEL_OPSET, &opset);)
        if (is_standard(fg_wire_field(opset.bytes, OPSET_DOMAIN).bytes))
            graph->opset = (int64_t)fg_wire_field(opset.bytes, OPSET_VERSION).value;
    if (graph->opset < OLDEST_OPSET)
        return FG_FAIL(error, FG_BAD_INPUT, "opset %" PRId64 " (expected %d or later)%s", graph->opset,
                       OLDEST_OPSET, graph->opset ? "" : "; is the file truncated?");
    return FG_OK;
}

static fg_status allocate_tables(fg_wire message, fg_graph *graph, fg_error *error) {
    graph->node_count = fg_wire_count(message, GRAPH_NODE);
    size_t names =
        graph->node_count + fg_wire_count(message, GRAPH_INITIALIZER) + fg_wire_count(message, GRAPH_INPUT);
    if (names > MAX_NAMES)
        return FG_FAIL(error, FG_BAD_INPUT, "%zu nodes and tensors (expected at most %d)", names, MAX_NAMES);
    void *nodes = NULL;
    void *symbols = NULL;
    graph->symbol_slots = 2 * names + 1;
    FG_TRY(fg_arena_allocate(&graph->storage.arena, graph->node_count, sizeof(fg_node), &nodes, error));
    FG_TRY(fg_arena_allocate(&graph->storage.arena, graph->symbol_slots, sizeof(void *), &symbols, error));
    graph->nodes = nodes;
    graph->symbols = symbols;
    return FG_OK;
}

static fg_status read_node(fg_wire message, fg_graph *graph, fg_node *node, fg_error *error) {
    fg_wire domain = fg_wire_field(message, NODE_DOMAIN).bytes;
    *node = (fg_node){.message = message,
                      .name = fg_wire_field(message, NODE_NAME).bytes,
                      .domain = is_standard(domain) ? (fg_wire){0} : domain,
                      .operation = fg_wire_field(message, NODE_OPERATOR).bytes};
    bool whole = fg_wire_whole(message);
    for (fg_field output; whole && fg_wire_next(&message, NODE_OUTPUT, &output);)
        if (output.bytes.size && node->output_count++ == 0)
            FG_TRY(define(graph, output.bytes, &node->output, error));
    if (!node->output)
        return FG_FAIL(error, FG_BAD_INPUT, "node %td is malformed", node - graph->nodes);
    return FG_OK;
}

static fg_status define_names(fg_wire message, fg_graph *graph, fg_error *error) {
    fg_field field;
    fg_symbol *symbol = NULL;
    for (fg_wire rest = message; fg_wire_next(&rest, GRAPH_INITIALIZER, &field);) {
        FG_TRY(define(graph, fg_wire_field(field.bytes, TENSOR_NAME).bytes, &symbol, error));
        symbol->initializer = field.bytes;
    }
    for (fg_wire rest = message; fg_wire_next(&rest, GRAPH_INPUT, &field);) {
        fg_wire name = fg_wire_field(field.bytes, VALUE_NAME).bytes;
        if (!*find_slot(graph, name)) /* old files list their initializers as inputs too */
            FG_TRY(define(graph, name, &symbol, error));
    }
    for (fg_node *node = graph->nodes; fg_wire_next(&message, GRAPH_NODE, &field); node++)
        FG_TRY(read_node(field.bytes, graph, node, error));
    return FG_OK;
}

static void need(const fg_graph *graph, fg_wire name) {
    fg_symbol *symbol = *find_slot(graph, name);
    if (symbol)
        symbol->needed = true;
}

/* Nodes with several outputs are all kept, so that the importer can refuse them by name. */
static fg_status mark_needed(fg_wire message, fg_graph *graph, fg_error *error) {
    size_t outputs = fg_wire_count(message, GRAPH_OUTPUT);
    fg_field output = {0};
    if (!fg_wire_next(&message, GRAPH_OUTPUT, &output))
        return FG_FAIL(error, FG_BAD_INPUT, "the graph has no output");
    fg_wire name = fg_wire_field(output.bytes, VALUE_NAME).bytes;
    graph->output = *find_slot(graph, name);
    graph->output_count = outputs;
    need(graph, name);
    for (size_t i = graph->node_count; i-- > 0;) {
        fg_node *node = &graph->nodes[i];
        node->output->needed |= node->output_count > 1;
        fg_wire rest = node->message;
        for (fg_field input; node->output->needed && fg_wire_next(&rest, NODE_INPUT, &input);)
            need(graph, input.bytes);
    }
    return FG_OK;
}

static fg_status read_inputs(fg_wire message, fg_graph *graph, fg_error *error) {
    for (fg_field field; fg_wire_next(&message, GRAPH_INPUT, &field);) {
        fg_graph_input input = {.symbol = *find_slot(graph, fg_wire_field(field.bytes, VALUE_NAME).bytes)};
        if (input.symbol->initializer.size || !input.symbol->needed)
            continue;
        if (graph->input_count == FG_LENGTH(graph->inputs))
            return FG_FAIL(error, FG_BAD_INPUT,
                           "'%.*s' is a third input (expected a latent, and perhaps a label)",
                           FG_WIRE_TEXT(input.symbol->name));
        fg_wire type = fg_wire_field(fg_wire_field(field.bytes, VALUE_TYPE).bytes, TYPE_TENSOR).bytes;
        fg_wire shape = fg_wire_field(type, TYPE_SHAPE).bytes;
        input.type = (int64_t)fg_wire_field(type, TYPE_ELEMENT).value;
        for (fg_field side; input.shape.count <= FG_MAX_RANK && fg_wire_next(&shape, SHAPE_DIMENSION, &side);)
            input.shape.at[input.shape.count++] = (int64_t)fg_wire_field(side.bytes, DIMENSION_VALUE).value;
        graph->inputs[graph->input_count++] = input;
    }
    return FG_OK;
}

fg_status fg_graph_read(fg_wire file, const char *path, fg_graph *graph, fg_error *error) {
    *graph = (fg_graph){.storage = fg_storage_open(path, file.size)};
    fg_wire message = fg_wire_field(file, MODEL_GRAPH).bytes;
    if (!fg_wire_whole(file) || !fg_wire_whole(message))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "it starts as an ONNX model, but its %zu bytes are truncated or damaged", file.size);
    FG_TRY(read_opset(file, graph, error));
    FG_TRY(allocate_tables(message, graph, error));
    FG_TRY(define_names(message, graph, error));
    FG_TRY(mark_needed(message, graph, error));
    return read_inputs(message, graph, error);
}

fg_status fg_node_inputs(const fg_graph *graph, const fg_node *node, fg_symbol *inputs[FG_MAX_NODE_INPUTS],
                         int *count, fg_error *error) {
    fg_wire rest = node->message;
    *count = 0;
    for (fg_field input; fg_wire_next(&rest, NODE_INPUT, &input); ++*count) {
        if (*count == FG_MAX_NODE_INPUTS)
            return FG_FAIL(error, FG_BAD_INPUT, "more than the limit of %d inputs", FG_MAX_NODE_INPUTS);
        inputs[*count] = input.bytes.size ? *find_slot(graph, input.bytes) : NULL;
        if (input.bytes.size && !inputs[*count])
            return FG_FAIL(error, FG_BAD_INPUT,
                           "input '%.*s' is no initializer, input or node's first output",
                           FG_WIRE_TEXT(input.bytes));
    }
    return FG_OK;
}

static fg_status read_attribute(fg_storage *storage, fg_wire message, fg_attribute *attribute,
                                fg_error *error) {
    static const struct {
        uint64_t kind, field; /* AttributeProto's type, and where such a value is */
        fg_type type;
        int rank;
    } numeric[] = {{1, ATTRIBUTE_FLOAT, FG_TYPE_FLOAT, 0},
                   {2, ATTRIBUTE_INT, FG_TYPE_INT64, 0},
                   {6, ATTRIBUTE_FLOATS, FG_TYPE_FLOAT, 1},
                   {7, ATTRIBUTE_INTS, FG_TYPE_INT64, 1}};
    static const int64_t zero = 0;
    *attribute = (fg_attribute){.name = fg_wire_field(message, ATTRIBUTE_NAME).bytes,
                                .text = fg_wire_field(message, ATTRIBUTE_STRING).bytes,
                                .tensor = {.type = FG_TYPE_INT64, .shape = {1, {0}}}};
    if (!fg_wire_whole(message))
        return FG_FAIL(error, FG_BAD_INPUT, "an attribute is malformed");
    if (fg_wire_count(message, ATTRIBUTE_TENSOR))
        return fg_storage_tensor(storage, fg_wire_field(message, ATTRIBUTE_TENSOR).bytes, &attribute->tensor,
                                 error);
    for (size_t i = 0; i < FG_LENGTH(numeric); i++) {
        fg_tensor *tensor = &attribute->tensor;
        if (fg_wire_field(message, ATTRIBUTE_TYPE).value != numeric[i].kind)
            continue;
        FG_TRY(fg_storage_numbers(storage, message, numeric[i].field, numeric[i].type, tensor, error));
        if (numeric[i].rank == 0) /* some writers leave out a field that is zero */
            *tensor =
                (fg_tensor){.type = tensor->type, .size = 1, .data = tensor->size ? tensor->data : &zero};
    }
    return FG_OK;
}

fg_status fg_node_attributes(fg_graph *graph, const fg_node *node, fg_attribute attributes[FG_MAX_ATTRIBUTES],
                             int *count, fg_error *error) {
    fg_wire rest = node->message;
    *count = 0;
    for (fg_field field; fg_wire_next(&rest, NODE_ATTRIBUTE, &field); ++*count) {
        if (*count == FG_MAX_ATTRIBUTES)
            return FG_FAIL(error, FG_BAD_INPUT, "more than the limit of %d attributes", FG_MAX_ATTRIBUTES);
        FG_TRY(read_attribute(&graph->storage, field.bytes, &attributes[*count], error));
    }
    return FG_OK;
}
