/* A graph while it is built and rewritten. Each constant has memory of its own until the graph is finished.
 *
 * The first failure is kept in `status`. After it, calls do nothing and return value 0 or NULL, so a caller
 * needs to check only before it uses a pointer, and at the end. Adding may move the nodes and values. */
#ifndef FG_GRAPH_BUILDER_H
#define FG_GRAPH_BUILDER_H

#include "graph/array.h"
#include "graph/graph.h"

#include <string.h>

typedef struct {
    fg_array array;
    bool owned;
} fg_constant;

typedef struct {
    fg_graph graph;
    fg_constant *constants; /* one for each value; empty for those that are computed */
    int value_capacity, node_capacity;
    size_t owned_bytes, max_owned_bytes; /* of the constants that the builder allocated */
    fg_status status;
    fg_error *error;
} fg_builder;

#define FG_BUILDER_FAIL(builder, failure, ...)                                                               \
    ((builder)->status == FG_OK                                                                              \
         ? (void)((builder)->status = FG_FAIL((builder)->error, failure, __VA_ARGS__))                       \
         : (void)0)
#define FG_BUILDER_REFUSE(builder, ...) FG_BUILDER_FAIL(builder, FG_BAD_INPUT, __VA_ARGS__)

/* Free it whatever its status is. */
fg_builder fg_builder_start(fg_error *error);
void fg_builder_free(fg_builder *builder);

/* Zeroed memory for the caller to free. */
void *fg_builder_allocate(fg_builder *builder, size_t count, size_t size);

/* Each returns the number of the new value. */
int fg_builder_add_node(fg_builder *builder, fg_node node);
int fg_builder_borrow_constant(fg_builder *builder, fg_array array,
                               size_t size); /* must outlive the builder */

/* A zeroed constant for the caller to fill. */
void *fg_builder_add_constant(fg_builder *builder, size_t size, fg_element_type type, int *value);

static inline float *fg_builder_add_floats(fg_builder *builder, size_t size, int *value) {
    return fg_builder_add_constant(builder, size, FG_FLOAT32, value);
}

/* Frees the memory of a constant that is not read again. */
void fg_builder_release(fg_builder *builder, int value);

static inline fg_array fg_builder_array(const fg_builder *builder, fg_operand operand) {
    return fg_array_from(builder->constants[operand.value].array, operand.offset);
}

/* The elements of a constant that the access visits, in its order. */
void fg_builder_read(const fg_builder *builder, fg_operand operand, const fg_access *access, float *to);

/* `size` floats of a constant operand that only this operand reads, so that they can be changed: a copy if
 * need be. An absent operand becomes a constant that is filled with `fill`. */
float *fg_builder_writable(fg_builder *builder, fg_operand *operand, size_t size, float fill);

/* Drops what the output does not need, puts the nodes in order, numbers the values anew and counts their
 * readers. The nodes that work on vectors alone come first. */
void fg_builder_tidy(fg_builder *builder);

#endif
