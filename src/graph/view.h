/* A view: the elements of a value that an access visits. */
#ifndef FG_GRAPH_VIEW_H
#define FG_GRAPH_VIEW_H

#include "graph/access.h"
#include "graph/builder.h"

typedef struct {
    fg_operand start;
    fg_access access;
} fg_view;

/* What a node reads as A, B or C. */
static inline fg_view fg_view_of(const fg_node *node, int slot) {
    return (fg_view){node->operands[slot], node->accesses[slot]};
}

static inline void fg_node_read_view(fg_node *node, int slot, fg_view view) {
    node->operands[slot] = view.start;
    node->accesses[slot] = view.access;
}

static inline bool fg_view_equal(fg_view a, fg_view b) {
    return a.start.value == b.start.value && a.start.offset == b.start.offset &&
           fg_access_equal(&a.access, &b.access);
}

/* Whether the view is broadcast along some axis. */
static inline bool fg_view_repeats(fg_view view) {
    for (int i = 0; i < view.access.rank; i++)
        if (view.access.strides[i] == 0)
            return true;
    return false;
}

/* Whether the view is all of its value, in the stored order. */
static inline bool fg_view_is_whole(const fg_graph *graph, fg_view view) {
    return view.start.value && view.start.offset == 0 && fg_access_is_contiguous(&view.access) &&
           graph->values[view.start.value].size == fg_access_size(&view.access);
}

#endif
