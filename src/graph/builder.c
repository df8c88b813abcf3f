#include "graph/builder.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
    MAX_VALUES = 1 << 19, /* before the passes, which merge most nodes */
    HUGE_PAGE_BYTES = 2 << 20,
};

static size_t bytes_of(const fg_builder *builder, int value) {
    return (size_t)builder->graph.values[value].size * fg_element_bytes(builder->constants[value].array.type);
}

void fg_builder_release(fg_builder *builder, int value) {
    if (builder->constants[value].owned) {
        builder->owned_bytes -= bytes_of(builder, value);
        free((void *)builder->constants[value].array.data);
    }
    builder->constants[value] = (fg_constant){0};
}

void fg_builder_free(fg_builder *builder) {
    for (int i = 0; i < builder->graph.value_count; i++)
        fg_builder_release(builder, i);
    free(builder->constants);
    free(builder->graph.values);
    free(builder->graph.nodes);
}

void *fg_builder_allocate(fg_builder *builder, size_t count, size_t size) {
    void *memory = builder->status == FG_OK ? calloc(FG_MAX(count, 1), size) : NULL;
    if (!memory)
        FG_BUILDER_FAIL(builder, FG_FAILURE, "out of memory for %zu values", count);
    /* Faults of small pages would take longer than copying the weights in. This is only a hint. */
    size_t skipped = -(uintptr_t)memory % HUGE_PAGE_BYTES;
    if (memory && count * size >= skipped + HUGE_PAGE_BYTES)
        (void)madvise((char *)memory + skipped, count * size - skipped, MADV_HUGEPAGE);
    return memory;
}

/* On failure the array stays as it was. */
static void *resized(fg_builder *builder, void *array, int count, size_t size) {
    void *grown = realloc(array, (size_t)count * size);
    if (!grown)
        FG_BUILDER_FAIL(builder, FG_FAILURE, "out of memory for a graph of %d values", count);
    return grown ? grown : array;
}

static int add_value(fg_builder *builder, size_t size, int producer, fg_constant constant) {
    fg_graph *graph = &builder->graph;
    if (size > FG_MAX_MAP_SIZE)
        FG_BUILDER_REFUSE(builder, "a tensor of %zu values passes the limit of %d", size, FG_MAX_MAP_SIZE);
    if (graph->value_count == MAX_VALUES)
        FG_BUILDER_REFUSE(builder, "the graph needs more than the limit of %d tensors", MAX_VALUES);
    if (builder->status == FG_OK && graph->value_count == builder->value_capacity) {
        builder->value_capacity = 2 * builder->value_capacity + 64;
        graph->values = resized(builder, graph->values, builder->value_capacity, sizeof *graph->values);
        builder->constants = resized(builder, builder->constants, builder->value_capacity, sizeof constant);
    }
    if (builder->status != FG_OK)
        return 0;
    graph->values[graph->value_count] = (fg_value){.size = (int)size, .producer = producer};
    builder->constants[graph->value_count] = constant;
    return graph->value_count++;
}

fg_builder fg_builder_start(fg_error *error) {
    static const double zero = 0; /* what a read of value 0 gives after a failure */
    fg_builder builder = {.max_owned_bytes = SIZE_MAX, .error = error};
    fg_builder_borrow_constant(&builder, (fg_array){&zero, FG_FLOAT64}, 1);
    return builder;
}

int fg_builder_add_node(fg_builder *builder, fg_node node) {
    fg_graph *graph = &builder->graph;
    if (builder->status == FG_OK && graph->node_count == builder->node_capacity) {
        builder->node_capacity = 2 * builder->node_capacity + 16;
        graph->nodes = resized(builder, graph->nodes, builder->node_capacity, sizeof node);
    }
    node.output = add_value(builder, fg_shape_size(node.out), graph->node_count, (fg_constant){0});
    if (builder->status == FG_OK)
        graph->nodes[graph->node_count++] = node;
    return node.output;
}

int fg_builder_borrow_constant(fg_builder *builder, fg_array array, size_t size) {
    return add_value(builder, size, FG_NO_NODE, (fg_constant){array, false});
}

void *fg_builder_add_constant(fg_builder *builder, size_t size, fg_element_type type, int *value) {
    size_t element_bytes = fg_element_bytes(type);
    if (size > (builder->max_owned_bytes - builder->owned_bytes) / element_bytes)
        FG_BUILDER_REFUSE(builder, "%zu more values would pass the reader's limit of %zu MiB for this file",
                          size, builder->max_owned_bytes >> 20);
    void *data = fg_builder_allocate(builder, size, element_bytes);
    *value = add_value(builder, size, FG_NO_NODE, (fg_constant){{data, type}, true});
    if (builder->status != FG_OK) {
        free(data);
        return NULL;
    }
    builder->owned_bytes += size * element_bytes;
    return data;
}

void fg_builder_read(const fg_builder *builder, fg_operand operand, const fg_access *access, float *to) {
    fg_array_gather(fg_builder_array(builder, operand), access, FG_FLOAT32, to);
}

float *fg_builder_writable(fg_builder *builder, fg_operand *operand, size_t size, float fill) {
    fg_operand old = *operand;
    fg_constant constant = builder->constants[old.value];
    if (builder->status != FG_OK)
        return NULL;
    if (constant.owned && constant.array.type == FG_FLOAT32 && builder->graph.values[old.value].readers <= 1)
        return (float *)constant.array.data + old.offset;
    *operand = (fg_operand){0};
    float *values = fg_builder_add_floats(builder, size, &operand->value);
    for (size_t i = 0; values && i < size; i++)
        values[i] = old.value ? (float)fg_array_at(constant.array, old.offset + (ptrdiff_t)i) : fill;
    return values;
}

/* What fg_builder_tidy learns of each old value. */
typedef struct {
    bool needed;
    int number;    /* in the new graph; 0 until it has one */
    int next_slot; /* the operand of its producer that the search looks at next */
    bool from_map; /* it is a map or depends on one */
} value_state;

/* Lists the nodes that `root` needs, each after its operands, by a search that goes deep first. */
static int list_needed(const fg_graph *graph, int root, value_state *states, int *stack, int *order,
                       int count) {
    int depth = 0;
    if (states[root].next_slot == 0)
        stack[depth++] = root;
    while (depth > 0) {
        int value = stack[depth - 1];
        const fg_node *node = fg_value_producer(graph, value);
        if (states[value].next_slot < FG_OPERAND_COUNT) {
            int operand = node->operands[states[value].next_slot++].value;
            if (!fg_value_is_constant(graph, operand) && states[operand].next_slot == 0)
                stack[depth++] = operand;
            continue;
        }
        states[value].from_map = fg_shape_pixels(node->out) > 1 && !fg_node_is_source(node);
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
            states[value].from_map |= states[node->operands[slot].value].from_map;
        order[count++] = stack[--depth];
    }
    return count;
}

static int renumber(fg_builder *builder, fg_builder *tidy, value_state *states, int value, int producer) {
    if (value && !states[value].number) {
        states[value].number = tidy->graph.value_count++;
        tidy->graph.values[states[value].number] =
            (fg_value){.size = builder->graph.values[value].size, .producer = producer};
        tidy->constants[states[value].number] = builder->constants[value];
        builder->constants[value].owned = false;
    }
    return states[value].number;
}

static void move_node(fg_builder *builder, fg_builder *tidy, value_state *states, int value) {
    fg_node node = *fg_value_producer(&builder->graph, value);
    for (fg_operand *operand = node.operands; operand < node.operands + FG_OPERAND_COUNT; operand++) {
        operand->value = renumber(builder, tidy, states, operand->value, FG_NO_NODE);
        tidy->graph.values[operand->value].readers++;
    }
    node.output = renumber(builder, tidy, states, value, tidy->graph.node_count);
    tidy->graph.nodes[tidy->graph.node_count++] = node;
}

static void move_needed(fg_builder *builder, fg_builder *tidy, value_state *states, int *stack, int *order) {
    const fg_graph *graph = &builder->graph;
    /* The first search finds what is needed. The second keeps the old order wherever it can, in which maps
     * are read soon after they are made. */
    list_needed(graph, graph->output, states, stack, order, 0);
    for (int i = 0; i < graph->value_count; i++)
        states[i] = (value_state){.needed = states[i].next_slot > 0};
    int count = 0;
    for (int i = 0; i < graph->node_count; i++)
        if (states[graph->nodes[i].output].needed)
            count = list_needed(graph, graph->nodes[i].output, states, stack, order, count);
    tidy->graph.values[0] = graph->values[0];
    tidy->constants[0] = builder->constants[0];
    for (int from_map = 0; from_map <= 1; from_map++)
        for (int i = 0; i < count; i++)
            if (states[order[i]].from_map == from_map)
                move_node(builder, tidy, states, order[i]);
    tidy->graph.output = states[graph->output].number;
    tidy->graph.values[tidy->graph.output].readers++;
}

void fg_builder_tidy(fg_builder *builder) {
    size_t values = (size_t)builder->graph.value_count, nodes = (size_t)builder->graph.node_count;
    fg_builder tidy = *builder;
    tidy.value_capacity = (int)values;
    tidy.node_capacity = (int)nodes;
    tidy.graph = (fg_graph){.value_count = 1,
                            .values = fg_builder_allocate(builder, values, sizeof(fg_value)),
                            .nodes = fg_builder_allocate(builder, nodes, sizeof(fg_node))};
    tidy.constants = fg_builder_allocate(builder, values, sizeof(fg_constant));
    value_state *states = fg_builder_allocate(builder, values, sizeof *states);
    int *lists = fg_builder_allocate(builder, 2 * nodes, sizeof *lists);
    if (tidy.graph.values && tidy.graph.nodes && tidy.constants && states && lists) {
        move_needed(builder, &tidy, states, lists, lists + nodes);
        fg_builder_free(builder);
        tidy.owned_bytes = builder->owned_bytes;
        *builder = tidy;
    } else {
        tidy.graph.value_count = 0;
        fg_builder_free(&tidy);
    }
    free(states);
    free(lists);
}
