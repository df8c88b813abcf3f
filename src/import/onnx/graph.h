/* An ONNX file's graph as it is written: nodes, names and inputs. It gives them no meaning. */
#ifndef FG_ONNX_GRAPH_H
#define FG_ONNX_GRAPH_H

#include "import/onnx/storage.h"

enum {
    FG_MAX_NODE_INPUTS = 16,
    FG_MAX_ATTRIBUTES = 16,
};

/* A name that the graph defines: an initializer, an input, or a node's first output. */
typedef struct {
    fg_wire name;
    fg_wire initializer;    /* its TensorProto, if it has one */
    bool needed;            /* the graph's output depends on it */
    struct fg_value *value; /* for the importer */
} fg_symbol;

typedef struct {
    fg_wire message;
    fg_wire name, domain, operation;
    fg_symbol *output;
    size_t output_count;
} fg_node;

typedef struct {
    fg_symbol *symbol;
    int64_t type;
    fg_list shape; /* 0 where a size is symbolic */
} fg_graph_input;

typedef struct {
    fg_storage storage;
    int64_t opset;
    fg_node *nodes; /* in the file's order, which is an order of execution */
    size_t node_count;
    fg_symbol **symbols; /* a hash table */
    size_t symbol_slots;
    fg_graph_input inputs[2]; /* those that the output needs */
    int input_count;
    fg_symbol *output; /* the first; NULL if nothing defines it */
    size_t output_count;
} fg_graph;

typedef struct {
    fg_wire name;
    fg_wire text;     /* of a string */
    fg_tensor tensor; /* of a tensor, a number or a list of numbers; otherwise empty */
} fg_attribute;

/* Close `graph->storage` afterwards, also on failure. */
fg_status fg_graph_read(fg_wire file, const char *path, fg_graph *graph, fg_error *error);

/* An input that is left out is NULL. */
fg_status fg_node_inputs(const fg_graph *graph, const fg_node *node, fg_symbol *inputs[FG_MAX_NODE_INPUTS],
                         int *count, fg_error *error);

fg_status fg_node_attributes(fg_graph *graph, const fg_node *node, fg_attribute attributes[FG_MAX_ATTRIBUTES],
                             int *count, fg_error *error);

#endif
