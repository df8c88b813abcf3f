/* One run of one of a model's networks, and lists of such runs. An invocation holds no pointers, so lists are
 * broadcast as bytes. */
#ifndef FG_GRAPH_INVOCATION_H
#define FG_GRAPH_INVOCATION_H

#include "base/error.h"
#include "shared/node.h"

enum {
    FG_MAX_NETWORK_INPUTS = 8,
    FG_MAX_INVOCATIONS = 1 << 18,
};

/* Variables are numbered from 1. */
typedef struct {
    int network;
    int inputs[FG_MAX_NETWORK_INPUTS]; /* the variables that its VARIABLE nodes read; 0: not used */
    int output;                        /* a variable that is none of the inputs; 0 in the last invocation of a
                                          list, whose output is the model's result */
    float arguments[FG_MAX_ARGUMENTS]; /* the same for all images: a time, coefficients */
    int noise_stream;                  /* added to the stream of each NOISE node */
    int step;                          /* for messages, counted from 1; 0: it belongs to no step */
} fg_invocation;

/* All zero is empty. */
typedef struct {
    int count, capacity;
    fg_invocation *at; /* from malloc */
} fg_invocation_list;

fg_status fg_invocations_append(fg_invocation_list *list, fg_invocation invocation, fg_error *error);

/* How often the list runs a network. */
int fg_invocations_of(const fg_invocation_list *list, int network);

#endif
