/* What an operator's function is given.
 *
 * The graph is followed for one image. A file for a batch of several has that batch in some axis of each
 * tensor, perhaps folded into groups or channels. A tensor here is one image's part of that, and beside it
 * stands where the batch was. An operator that would work across images is refused. */
#ifndef FG_IMPORT_ONNX_CALL_H
#define FG_IMPORT_ONNX_CALL_H

#include "import/onnx/file.h"
#include "import/role.h"

enum {
    FG_MAX_NODE_INPUTS = 256, /* and outputs */
    FG_MAX_ATTRIBUTES = 16,
};

/* In the file, position p of this axis belongs to image p / inner % batch. */
typedef struct {
    int axis;
    int64_t inner; /* 0: the tensor has no batch */
} fg_batch_axis;

typedef struct fg_traced {
    fg_tensor tensor;
    fg_batch_axis batch;
    struct fg_traced *items; /* of a sequence; otherwise NULL */
    int item_count;
    bool is_left_out; /* an output that the operator does not make, before one that it does */
} fg_traced;

/* What lasts for the whole file. */
typedef struct {
    fg_tracer tracer;
    fg_storage storage;
    fg_wire file;
    int64_t opset;
    int64_t batch;          /* for which the graph is followed; with 1, no tensor has a batch axis */
    bool batch_is_symbolic; /* then a size in the file that equals `batch` does so by chance */
    bool mixes_images;
    bool guessed_noise_batch;    /* from a first side that equals `batch` */
    int node_count, noise_count; /* that have been run */
    int class_count;             /* the rows of the smallest table that the label picks from */
    int norm_count, untrained_norm_count;
    fg_model *model;
    fg_role *role;
} fg_import;

typedef struct fg_call fg_call;

/* Returns the first output, whose batch axis it leaves in the call. */
typedef fg_tensor fg_operator_function(fg_call *call);

/* A row of the table of operators. */
typedef struct {
    const char *name;
    fg_operator_function *function;
    int required; /* leading inputs that must be present */
    unsigned
        variable;    /* a bit for each input that may be no constant; bit 31 stands for all later ones too */
    bool broadcasts; /* those inputs line up from their last axes, and so must their batches */
    bool finite;     /* NaN or infinity in a constant input is refused */
    const char *attributes; /* those that it understands, each followed by a space */
    int variant;            /* tells apart the operators that share a function */
    struct {
        const char *name;
        float otherwise;
    } parameters[2]; /* of an elementwise function: the attributes for a and b, and their defaults */
} fg_operator;

struct fg_call {
    fg_import *import;
    fg_tracer *tracer;
    const fg_operator *entry;
    const fg_traced *inputs[FG_MAX_NODE_INPUTS]; /* NULL where left out */
    int input_count, output_count;
    struct {
        fg_wire name, message;
        fg_tensor numbers;
    } attributes[FG_MAX_ATTRIBUTES];
    int attribute_count;

    fg_batch_axis batch; /* of the result; starts as that of the first input */
    fg_traced
        *outputs; /* [output_count]; an operator with several results, or a sequence, sets them itself */
    int outputs_set;
};

#define FG_REFUSE(call, ...) fg_tracer_refuse((call)->tracer, __VA_ARGS__)

static inline fg_tensor fg_call_input(const fg_call *call, int index) {
    return call->inputs[index]->tensor;
}

/* ---- call.c: attributes ---- */

/* Newer opsets turn attributes into inputs, so these look at input `index`, unless it is negative, and then
 * at attribute `name`. An empty tensor counts as absent: the result is then NULL or `otherwise`. */
const fg_tensor *fg_call_tensor(const fg_call *call, int index, const char *name);
double fg_call_number(const fg_call *call, int index, const char *name, double otherwise);
int64_t fg_call_integer(const fg_call *call, const char *name, int64_t otherwise);
fg_list fg_call_list(const fg_call *call, int index, const char *name, fg_list otherwise);
fg_wire fg_call_text(const fg_call *call, const char *name);
float fg_call_parameter(const fg_call *call, int index); /* of those that the table names */

/* The position of a string attribute among `choices`, which end with NULL; 0 if it is absent. */
int fg_call_choice(const fg_call *call, const char *name, const char *const *choices);

/* Makes negative axes count from the end. Refuses axes that repeat or lie outside the rank, and returns none.
 */
fg_list fg_call_axes(const fg_call *call, const char *name, int rank, fg_list axes);
int fg_call_axis(const fg_call *call, int64_t otherwise, int rank); /* -1 after a failure */

/* ---- batch.c ---- */

/* The shape that the file has for the whole batch. */
fg_list fg_call_full_shape(const fg_call *call, const fg_traced *value);

fg_tensor fg_call_refuse_mixing(const fg_call *call);

/* The same, where the cause may be that the file has a batch of 1 in a shape although it calls its batch
 * symbolic. */
fg_tensor fg_call_refuse_batch_size(const fg_call *call);

/* Whether the result's batch lies on none of these axes, and nothing has failed. Refuses the node if it does.
 */
bool fg_call_spares_batch(const fg_call *call, unsigned axes);

/* One image's part of a value that meets a batch on this axis: the value must have the same, or be the same
 * for every image. */
fg_tensor fg_call_one_image(const fg_call *call, const fg_traced *value, fg_batch_axis batch);

/* Lines up values from their last axes, makes each one image's part, and sets the result's batch. */
void fg_call_align(fg_call *call, int count, const fg_traced **values);

/* The same for two values, and then a function of both. */
fg_traced fg_call_binary(fg_call *call, fg_function_kind kind, fg_traced a, fg_traced b);

/* Moves the value's batch along. */
fg_traced fg_call_transposed(fg_call *call, fg_traced value, fg_list order);

/* Reshapes to a shape of the whole batch, and moves the result's batch along. */
fg_tensor fg_call_reshape(fg_call *call, const fg_traced *value, fg_list full_shape);

#endif
