#include "import/label_tables.h"

#include "graph/reference.h"

#include <stdlib.h>

enum {
    MAX_OPERATIONS = 1 << 29,
    MAX_TABLE_SIZE = 1 << 24, /* of all tables */
};

typedef struct {
    bool from_label; /* and from constants, but from nothing else */
    bool tabulated;  /* something else reads it */
    double *values;  /* for the current class */
    float *table;
    int table_value;
} label_value;

/* Returns the label's value, or 0 if there is nothing worth a table. */
static int find_tables(const fg_graph *graph, int class_count, label_value *known) {
    int label = 0;
    double operations = 0, size = 0;
    for (const fg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        bool any = node->op == FG_OP_LABEL, all = !fg_node_is_source(node) || any;
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
            int value = node->operands[slot].value;
            any |= known[value].from_label;
            all &= known[value].from_label || fg_value_is_constant(graph, value);
        }
        label = node->op == FG_OP_LABEL ? node->output : label;
        known[node->output].from_label = any && all && node->output != graph->output;
        if (known[node->output].from_label)
            operations +=
                class_count * (fg_node_flops(node) + 16.0 * (double)fg_shape_size(node->out) *
                                                         (node->op == FG_OP_REDUCE ? node->run.length : 1));
        for (int slot = 0; !known[node->output].from_label && slot < FG_OPERAND_COUNT; slot++) {
            int value = node->operands[slot].value;
            if (known[value].from_label && value != label && !known[value].tabulated)
                size += (double)class_count * graph->values[value].size;
            known[value].tabulated = known[value].from_label && value != label;
        }
    }
    return size > 0 && size <= MAX_TABLE_SIZE && operations <= MAX_OPERATIONS ? label : 0;
}

static void compute_class(fg_builder *builder, label_value *known, int number) {
    const fg_graph *graph = &builder->graph;
    for (const fg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        label_value *own = &known[node->output];
        size_t size = fg_shape_size(node->out);
        if (!own->from_label || builder->status != FG_OK)
            continue;
        fg_array operands[FG_OPERAND_COUNT];
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
            fg_operand operand = node->operands[slot];
            operands[slot] = known[operand.value].from_label
                                 ? (fg_array){known[operand.value].values + operand.offset, FG_FLOAT64}
                                 : fg_builder_array(builder, operand);
        }
        if (node->op == FG_OP_LABEL)
            *own->values = number;
        else if (!fg_reference_node(node, operands, own->values))
            FG_BUILDER_FAIL(builder, FG_FAILURE, "out of memory for the label's tables");
        /* Rounding each result to its type gives what the file computes, and a cast may depend on that. */
        for (size_t i = 0; !node->is_wide && i < size; i++)
            own->values[i] = (float)own->values[i];
        for (size_t i = 0; own->table && i < size; i++) {
            own->table[(size_t)number * size + i] = (float)own->values[i];
            if (isnan(own->values[i]))
                FG_BUILDER_REFUSE(builder,
                                  "label %d picks a row that its table lacks, or one that holds nan "
                                  "(expected finite numbers)",
                                  number);
        }
    }
}

void fg_tabulate_labels(fg_builder *builder, int class_count) {
    fg_graph *graph = &builder->graph;
    int count = graph->value_count;
    label_value *known = fg_builder_allocate(builder, (size_t)count, sizeof *known);
    int label = known ? find_tables(graph, class_count, known) : 0;
    for (int i = 1; label && i < count; i++) {
        size_t size = (size_t)graph->values[i].size;
        known[i].values = known[i].from_label ? fg_builder_allocate(builder, size, sizeof(double)) : NULL;
        known[i].table = known[i].tabulated ? fg_builder_add_floats(builder, size * (size_t)class_count,
                                                                    &known[i].table_value)
                                            : NULL;
    }
    for (int number = 0; label && number < class_count && builder->status == FG_OK; number++)
        compute_class(builder, known, number);
    for (int i = 1; label && i < count; i++) {
        free(known[i].values);
        if (!known[i].table)
            continue;
        fg_node lookup = fg_node_of(FG_OP_EMBEDDING, (fg_shape){1, 1, graph->values[i].size});
        lookup.output = i;
        lookup.embedding.rows = class_count;
        lookup.operands[FG_OPERAND_A].value = known[i].table_value;
        lookup.operands[FG_OPERAND_B].value = label;
        *fg_value_producer(graph, i) = lookup;
    }
    free(known);
}
