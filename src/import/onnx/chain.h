/* The layers made so far, and the values that the graph's names stand for.
 *
 * The graph is followed for one image, as if its batch were 1. A value that depends on an input holds no
 * numbers: its tensor holds, for each element, the position in the newest layer's output where that element
 * will be. Transpose, Reshape, Slice and the like rearrange these positions as they would any constant, and
 * cost nothing at run time. Only when a layer needs its input in order is the difference made up, preferably
 * by changing the layer before. */
#ifndef FG_ONNX_CHAIN_H
#define FG_ONNX_CHAIN_H

#include "graph/model.h"
#include "import/onnx/tensor.h"

enum {
    FG_MAX_CLASSES = 1 << 15,
    FG_MAX_POSITIONS_BYTES = 1 << 30,
};

typedef struct {
    fg_model *model;
    fg_arena positions; /* of the values of this stage */
    int stage;          /* rises when the newest output changes; older values are then out of reach */
} fg_chain;

typedef struct fg_value {
    fg_tensor tensor;
    fg_chain *chain; /* NULL: the tensor holds the value itself */
    int stage;
    const fg_tensor *by_class; /* set for one number that depends on the label: [FG_MAX_CLASSES] */
} fg_value;

fg_chain fg_chain_start(fg_model *model);

/* Values in the newest output; with no layers yet, in the model's input. */
size_t fg_chain_size(const fg_chain *chain);

/* Starts a stage. `value` becomes the newest output, in its own order, with this shape. */
fg_status fg_chain_restart(fg_chain *chain, fg_list shape, fg_value *value, fg_error *error);

/* Makes the newest output hold a value of shape [1, C, H, W] or [1, H, W, C] in height, width, channel order.
 * A layer must follow. */
fg_status fg_chain_arrange(const fg_value *value, bool channels_first, fg_shape *map, fg_error *error);

/* Starts a stage. `value` becomes the newest layer's output, seen as [1, C, H, W] or [1, H, W, C]. */
fg_status fg_chain_output(fg_chain *chain, bool channels_first, fg_value *value, fg_error *error);

/* Starts a stage with a layer that copies the value's elements, in their own order. */
fg_status fg_chain_gather(fg_value *value, fg_error *error);

/* value * scale + shift, both of which broadcast to the value's shape. Either may be NULL. */
fg_status fg_chain_affine(fg_value *value, const fg_tensor *scale, const fg_tensor *shift, fg_error *error);

fg_status fg_chain_activate(fg_value *value, fg_activation activation, fg_error *error);

/* Makes the newest layer's output the image, of exactly its shape. */
fg_status fg_chain_finish(const fg_value *value, bool channels_first, fg_error *error);

#endif
