/* What an operator's function is given, and the functions that the table in operators.c lists. */
#ifndef FG_ONNX_OPERATORS_H
#define FG_ONNX_OPERATORS_H

#include "import/onnx/chain.h"
#include "import/onnx/graph.h"

/* What lasts for the whole graph. The label has a chain of its own until it joins the latent. */
typedef struct {
    fg_graph graph;
    fg_chain latent, label;
    fg_model label_model;
    bool label_is_one_hot; /* its table holds only 0 and 1 */
    int64_t batch;         /* as declared; 1 if symbolic */
} fg_import;

typedef struct fg_call fg_call;
typedef fg_status fg_operator_function(fg_call *call);

typedef struct {
    const char *name;
    fg_operator_function *function;
    int required;           /* leading inputs that must be present */
    unsigned takes_maps;    /* a bit for each input that may depend on the latent or the label */
    unsigned takes_labels;  /* a bit for each input that may be the label's number */
    const char *attributes; /* those that it understands, each followed by a space */
    int variant;            /* tells apart the operators that share a function */
} fg_operator;

struct fg_call {
    fg_import *import;
    const fg_node *node;
    const fg_operator *entry;
    const fg_value *inputs[FG_MAX_NODE_INPUTS]; /* NULL where left out */
    int input_count;
    fg_attribute attributes[FG_MAX_ATTRIBUTES];
    int attribute_count;
    fg_value result; /* starts as a copy of the first input */
    fg_error *error;
};

#define FG_REFUSE(call, ...) FG_FAIL((call)->error, FG_BAD_INPUT, __VA_ARGS__)

/* Runs one node, whose inputs have their values, and gives its output one. */
fg_status fg_operator_run(fg_import *import, const fg_node *node, fg_error *error);

/* Newer opsets turn attributes into inputs, so these look at input `index`, unless it is negative, and then
 * at attribute `name`. An empty tensor counts as absent: the result is then NULL, `otherwise`, or `*list` as
 * it was. */
const fg_tensor *fg_call_tensor(const fg_call *call, int index, const char *name);
double fg_call_number(const fg_call *call, int index, const char *name, double otherwise);
int64_t fg_call_integer(const fg_call *call, const char *name, int64_t otherwise);
fg_status fg_call_list(const fg_call *call, int index, const char *name, fg_list *list);

/* The position of a string attribute among `choices`, which end with NULL; 0 if it is absent. */
fg_status fg_call_choice(const fg_call *call, const char *name, const char *const *choices, int *choice);

/* Makes negative axes count from the end, and checks that all are distinct and within the rank. */
fg_status fg_call_axes(const fg_call *call, const char *name, int rank, fg_list *axes);
fg_status fg_call_axis(const fg_call *call, int64_t otherwise, int rank, int *axis);

/* Where the result's tensor is to be allocated. */
fg_arena *fg_call_arena(fg_call *call);

/* Allocates the result as a constant. */
fg_status fg_call_constant(fg_call *call, fg_type type, fg_list shape);

/* Refuses an input that holds NaN or infinity. */
fg_status fg_call_finite(const fg_call *call, int index);

/* fold.c */
typedef enum {
    FG_FOLD_ADD,
    FG_FOLD_SUB,
    FG_FOLD_MUL,
    FG_FOLD_DIV,
    FG_FOLD_NEG,
    FG_FOLD_POW,
    FG_FOLD_MOD,
    FG_FOLD_MAX,
    FG_FOLD_MIN,
    FG_FOLD_ABS,
    FG_FOLD_SQRT,
    FG_FOLD_RECIPROCAL,
    FG_FOLD_FLOOR,
    FG_FOLD_CEIL,
    FG_FOLD_WHERE,
    FG_FOLD_CAST,
    FG_FOLD_EQUAL, /* from here on the result is boolean */
    FG_FOLD_LESS,
    FG_FOLD_GREATER,
    FG_FOLD_AND,
    FG_FOLD_OR,
    FG_FOLD_NOT,
} fg_fold_variant;
fg_operator_function fg_fold_constant, fg_fold_constant_of_shape, fg_fold_shape, fg_fold_range, fg_fold_cast,
    fg_fold_elementwise, fg_fold_reduce, fg_fold_matmul;

/* move.c */
fg_operator_function fg_move_identity, fg_move_dropout, fg_move_reshape, fg_move_flatten, fg_move_squeeze,
    fg_move_unsqueeze, fg_move_transpose, fg_move_slice, fg_move_expand, fg_move_tile, fg_move_gather,
    fg_move_concat, fg_move_depth_to_space;

/* Rearranges one axis of the result: its position i takes what was at source(context, i). */
typedef int64_t fg_source_function(const void *context, int64_t position);
fg_status fg_move_along(fg_call *call, int axis, int64_t count, fg_source_function *source,
                        const void *context);

/* label.c */
fg_operator_function fg_label_embed, fg_label_one_hot, fg_label_equal, fg_label_multiply;

/* Starts the label's chain from a second input: a class number, or a one-hot vector. */
fg_status fg_label_input(fg_import *import, fg_list shape, size_t size, fg_value *value, fg_error *error);

/* Appends the label chain's output to the latent chain's, where its positions start at `*offset`. */
fg_status fg_label_join(fg_import *import, size_t *offset, fg_error *error);

/* lower_linear.c, lower_pointwise.c and lower_resize.c */
fg_operator_function fg_lower_gemm, fg_lower_matmul, fg_lower_convolution;
fg_operator_function fg_lower_arithmetic, fg_lower_activation, fg_lower_prelu, fg_lower_clip,
    fg_lower_batch_norm, fg_lower_instance_norm;
fg_operator_function fg_lower_resize, fg_lower_pad;

/* Appends a layer to the result's chain, and makes its output the result. */
fg_status fg_call_add_layer(fg_call *call, fg_layer layer, bool channels_first, float **weights,
                            float **bias);

#endif
