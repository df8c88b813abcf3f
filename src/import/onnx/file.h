/* The messages of an ONNX file, and the names that they define. It gives operators no meaning. */
#ifndef FG_IMPORT_ONNX_FILE_H
#define FG_IMPORT_ONNX_FILE_H

#include "import/onnx/storage.h"

/* Field numbers from onnx.proto. */
enum {
    FG_MODEL_GRAPH = 7,
    FG_MODEL_FUNCTION = 25,
    FG_GRAPH_NODE = 1,
    FG_GRAPH_INITIALIZER = 5,
    FG_GRAPH_INPUT = 11,
    FG_GRAPH_OUTPUT = 12,
    FG_FUNCTION_FIELD_NAME = 1,
    FG_FUNCTION_FIELD_INPUT = 4,
    FG_FUNCTION_FIELD_OUTPUT = 5,
    FG_FUNCTION_FIELD_NODE = 7,
    FG_FUNCTION_FIELD_DOMAIN = 10,
    FG_FUNCTION_FIELD_DEFAULT = 11,
    FG_FUNCTION_FIELD_OVERLOAD = 13,
    FG_NODE_INPUT = 1,
    FG_NODE_OUTPUT = 2,
    FG_NODE_NAME = 3,
    FG_NODE_OPERATOR = 4,
    FG_NODE_ATTRIBUTE = 5,
    FG_NODE_DOMAIN = 7,
    FG_NODE_OVERLOAD = 8,
    FG_ATTRIBUTE_NAME = 1,
    FG_ATTRIBUTE_STRING = 4,
    FG_ATTRIBUTE_GRAPH = 6,
    FG_ATTRIBUTE_REFERENCE = 21,
    FG_VALUE_NAME = 1,
};

enum {
    FG_MAX_NESTING = 24, /* of functions and branches */
};

typedef struct {
    fg_wire message;
    size_t index;               /* in the file's order */
    bool is_reached, is_sorted; /* while the nodes are sorted */
    bool is_needed;             /* the image depends on it; only marked in the main graph */
} fg_scope_node;

/* A name that a graph or a function defines. */
typedef struct {
    fg_wire name;
    fg_wire initializer;     /* its TensorProto, if it has one */
    fg_scope_node *producer; /* NULL for an initializer or an input */
    bool needed;             /* the image depends on it; only marked in the main graph */
    struct fg_traced *value; /* NULL until it is computed */
} fg_symbol;

/* One graph or one call of a function: its names as a hash table, and its nodes. */
typedef struct fg_scope {
    const struct fg_scope *outer; /* whose names a branch sees */
    fg_symbol **slots;
    size_t slot_count;
    fg_scope_node **nodes; /* each after those that it reads */
    size_t node_count;
} fg_scope;

/* Defines the initializers, the inputs and the nodes' outputs of a GraphProto or a FunctionProto. */
void fg_scope_open(fg_scope *scope, fg_storage *storage, fg_wire body, bool is_function);

/* NULL if no scope defines it. */
fg_symbol *fg_scope_find(const fg_scope *scope, fg_wire name);

/* order.c: sets the scope's nodes from those in the file's order, which stays where it is valid. */
void fg_scope_sort(fg_scope *scope, fg_storage *storage, fg_scope_node *nodes);

/* order.c: marks what the symbol depends on. */
void fg_scope_mark_needed(const fg_scope *scope, fg_symbol *output);

/* The version of the standard operators; 0 if the model names none. */
int64_t fg_model_opset(fg_wire model);

static inline bool fg_is_standard_domain(fg_wire domain) {
    return domain.size == 0 || fg_wire_is(domain, "ai.onnx");
}

/* The model's function that this node calls, or nothing. */
fg_wire fg_node_function(fg_wire model, fg_wire node);

/* The numbers of an AttributeProto; an empty tensor if it holds none. */
fg_tensor fg_attribute_numbers(fg_storage *storage, fg_wire attribute);

/* An input as the graph declares it. */
typedef struct {
    fg_symbol *symbol;
    int64_t type;
    fg_list shape;           /* 0 where a size is symbolic */
    fg_list_text shape_text; /* with symbolic sizes by name */
} fg_declared_input;

fg_declared_input fg_declared_input_of(const fg_scope *scope, fg_wire value_info);

#endif
