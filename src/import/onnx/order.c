/* The order in which a graph's nodes run, and which of them the output needs. ONNX asks for sorted nodes, but
 * ONNX Runtime's own converter to float16 leaves them unsorted. */
#include "import/onnx/file.h"

#include <stdlib.h>

typedef void symbol_visitor(fg_symbol *symbol, void *context);

static void visit_name(const fg_scope *scope, fg_wire name, symbol_visitor *visit, void *context) {
    fg_symbol *symbol =
        fg_scope_find(&(fg_scope){.slots = scope->slots, .slot_count = scope->slot_count}, name);
    if (symbol)
        visit(symbol, context);
}

/* Visits the scope's own symbols that a node reads, also from within branches nested up to `depth` deep. */
static void visit_inputs(const fg_scope *scope, fg_wire node, int depth, symbol_visitor *visit,
                         void *context) {
    fg_field field, inner;
    for (fg_wire rest = node; fg_wire_next(&rest, FG_NODE_INPUT, &field);)
        visit_name(scope, field.bytes, visit, context);
    while (depth > 0 && fg_wire_next(&node, FG_NODE_ATTRIBUTE, &field)) {
        fg_wire branch = fg_wire_field(field.bytes, FG_ATTRIBUTE_GRAPH).bytes;
        for (fg_wire rest = branch; fg_wire_next(&rest, FG_GRAPH_NODE, &inner);)
            visit_inputs(scope, inner.bytes, depth - 1, visit, context);
        while (fg_wire_next(&branch, FG_GRAPH_OUTPUT, &inner))
            visit_name(scope, fg_wire_field(inner.bytes, FG_VALUE_NAME).bytes, visit, context);
    }
}

/* A depth-first search for an order of the nodes. */
typedef struct {
    const fg_scope_node *reader; /* while the reads are counted */
    size_t read_count;
    bool reads_later_node, has_cycle;
    fg_scope_node **stack; /* the nodes that are yet to be finished, some more than once */
    size_t height;
} node_search;

static void count_read(fg_symbol *symbol, void *context) {
    node_search *search = context;
    search->read_count++;
    search->reads_later_node |= symbol->producer && symbol->producer->index >= search->reader->index;
}

static void push_producer(fg_symbol *symbol, void *context) {
    node_search *search = context;
    if (symbol->producer && !symbol->producer->is_reached)
        search->stack[search->height++] = symbol->producer;
    else if (symbol->producer)
        search->has_cycle |= !symbol->producer->is_sorted;
}

static node_search count_reads(const fg_scope *scope, const fg_scope_node *nodes, int depth) {
    node_search search = {0};
    for (search.reader = nodes; search.reader < nodes + scope->node_count; search.reader++)
        visit_inputs(scope, search.reader->message, depth, count_read, &search);
    return search;
}

static void sort_nodes(fg_scope *scope, fg_tracer *tracer, fg_scope_node *nodes) {
    node_search search = count_reads(scope, nodes, FG_MAX_NESTING);
    size_t sorted = 0;
    search.stack = fg_builder_allocate(&tracer->builder, search.read_count + 1, sizeof(void *));
    for (size_t i = 0; search.stack && i < scope->node_count; i++)
        for (search.stack[search.height++] = &nodes[i]; search.height > 0;) {
            fg_scope_node *node = search.stack[search.height - 1];
            if (!node->is_reached) {
                node->is_reached = true;
                visit_inputs(scope, node->message, FG_MAX_NESTING, push_producer, &search);
                if (search.has_cycle)
                    fg_tracer_refuse(tracer, "node %zu depends on its own output", node->index);
                continue;
            }
            if (!node->is_sorted)
                scope->nodes[sorted++] = node;
            node->is_sorted = true;
            search.height--;
        }
    free((void *)search.stack);
}

void fg_scope_sort(fg_scope *scope, fg_storage *storage, fg_scope_node *nodes) {
    scope->nodes = fg_storage_allocate(storage, scope->node_count, sizeof(void *));
    scope->node_count = scope->nodes ? scope->node_count : 0;
    for (size_t i = 0; i < scope->node_count; i++)
        scope->nodes[i] = &nodes[i];
    if (count_reads(scope, nodes, 0).reads_later_node)
        sort_nodes(scope, storage->tracer, nodes);
}

static void mark_needed(fg_symbol *symbol, void *context) {
    (void)context;
    symbol->needed = true;
    if (symbol->producer)
        symbol->producer->is_needed = true;
}

void fg_scope_mark_needed(const fg_scope *scope, fg_symbol *output) {
    mark_needed(output, NULL);
    for (size_t i = scope->node_count; i-- > 0;)
        if (scope->nodes[i]->is_needed)
            visit_inputs(scope, scope->nodes[i]->message, FG_MAX_NESTING, mark_needed, NULL);
}
