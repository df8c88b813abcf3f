/* The definition of each operation, one element of the output at a time. It is the float64 reference, and it
 * is the float32 kernel of last resort on the CPU and on a GPU.
 *
 * The file that includes it first defines the type `real`, the type `source` of one image's operand, and
 * `real load(source, ptrdiff_t index)`. SOFTMAX, ATTENTION and the norms need whole rows, and sources
 * need the batch, so they are not here. */
#ifndef FG_SHARED_ELEMENT_H
#define FG_SHARED_ELEMENT_H

#include "shared/node.h"

#ifndef __cplusplus
#include <tgmath.h>
#endif

#define FG_FUNCTION_CASE(name, text, arithmetic)                                                             \
    case FG_FUNCTION_##name:                                                                                 \
        return (real)(arithmetic);

FG_INLINE real fg_apply(fg_function function, real x, real y, real z) {
    const real a = function.a, b = function.b;
    switch (function.kind) { FG_FUNCTIONS(FG_FUNCTION_CASE) }
    return x;
}

FG_INLINE real fg_operand_element(const fg_node *node, const source *operands, int slot, unsigned index) {
    if (!node->operands[slot].value)
        return 0;
    return load(operands[slot], fg_access_position(&node->accesses[slot], index));
}

FG_INLINE real fg_chain_element(const fg_node *node, const source *operands, unsigned index) {
    const fg_chain *chain = &node->chain;
    real registers[FG_CHAIN_REGISTERS] = {0}, result = 0;
    for (const fg_chain_step *step = chain->steps; step < chain->steps + chain->length; step++) {
        real in[FG_STEP_SOURCES];
        for (int k = 0; k < FG_STEP_SOURCES; k++) {
            int from = step->from[k];
            if (fg_source_is_operand(from)) {
                const fg_access *access = fg_operand_access(node, from);
                in[k] = load(operands[from], access ? fg_access_position(access, index) : 0);
            } else {
                in[k] = fg_source_is_register(from) ? registers[from - FG_SOURCE_REGISTER]
                                                    : fg_chain_number(chain, from);
            }
        }
        result = registers[step->to] = fg_apply(fg_chain_function(chain, step), in[0], in[1], in[2]);
    }
    return result;
}

/* A negative row counts from the end. A row that the table lacks gives NaN. */
FG_INLINE real fg_embedding_element(const fg_node *node, const source *operands, unsigned index) {
    unsigned row_size = (unsigned)node->out.channels;
    real row = load(operands[FG_OPERAND_B], index / row_size);
    row += row < 0 ? (real)node->embedding.rows : 0;
    if (!(row >= 0 && row < (real)node->embedding.rows))
        return NAN;
    return load(operands[FG_OPERAND_A], (ptrdiff_t)row * row_size + index % row_size);
}

FG_INLINE real fg_concat_element(const fg_node *node, const source *operands, unsigned index) {
    int a_run = node->concat.a_run, b_run = node->concat.b_run;
    int run = (int)index / (a_run + b_run), at = (int)index % (a_run + b_run);
    return at < a_run ? load(operands[FG_OPERAND_A], run * a_run + at)
                      : load(operands[FG_OPERAND_B], run * b_run + at - a_run);
}

/* In float64 whatever `real` is, because a long sum drifts in float32. */
FG_INLINE double fg_reduce_pair(fg_function_kind kind, double total, double value) {
    if (kind == FG_FUNCTION_ADD || kind == FG_FUNCTION_MUL)
        return kind == FG_FUNCTION_ADD ? total + value : total * value;
    return isnan(value) || (kind == FG_FUNCTION_MAX ? value > total : value < total) ? value : total;
}

/* Combines the values `first`, `first + step` and so on of one run. */
FG_INLINE double fg_reduce_part(const fg_node *node, const source *operands, unsigned index, int first,
                                int step) {
    unsigned start = index * (unsigned)node->run.length;
    double total = fg_operand_element(node, operands, FG_OPERAND_A, start + (unsigned)first);
    for (int i = first + step; i < node->run.length; i += step)
        total = fg_reduce_pair(node->function.kind, total,
                               fg_operand_element(node, operands, FG_OPERAND_A, start + (unsigned)i));
    return total;
}

/* One element of the product of A and B. */
FG_INLINE real fg_product_element(const fg_node *node, const source *operands, int matrix, int row,
                                  int column) {
    const fg_access *a = &node->accesses[FG_OPERAND_A], *b = &node->accesses[FG_OPERAND_B];
    real sum = 0;
    for (int k = 0; k < node->product.depth; k++)
        sum += load(operands[FG_OPERAND_A], fg_matrix_position(a, matrix, row, k)) *
               load(operands[FG_OPERAND_B], fg_matrix_position(b, matrix, k, column));
    return sum;
}

/* One score of ATTENTION, before the softmax, from its fg_product_element. */
FG_INLINE real fg_attention_score(const fg_node *node, const source *operands, int head, int query, int key,
                                  real product) {
    real score = node->product.scale * product;
    return fg_node_has(node, FG_OPERAND_MASK)
               ? score + load(operands[FG_OPERAND_MASK], fg_mask_position(node, head, query, key))
               : score;
}

FG_INLINE real fg_conv_element(const fg_conv *conv, const source *operands, int y, int x, int channel) {
    int inputs = conv->in.channels / conv->groups;
    int first_input = channel / (conv->out.channels / conv->groups) * inputs;
    real sum = 0;
    for (int tap = 0; tap < conv->y.kernel * conv->x.kernel; tap++) {
        int in_y = fg_window_source(conv->transposed, conv->y, conv->in.height, y, tap / conv->x.kernel);
        int in_x = fg_window_source(conv->transposed, conv->x, conv->in.width, x, tap % conv->x.kernel);
        for (int c = 0; in_y >= 0 && in_x >= 0 && c < inputs; c++)
            sum += load(operands[FG_OPERAND_A],
                        (in_y * conv->in.width + in_x) * conv->in.channels + first_input + c) *
                   load(operands[FG_OPERAND_B], (tap * inputs + c) * conv->out.channels + channel);
    }
    return sum;
}

typedef struct {
    int position; /* negative: there is no such tap */
    real weight;
} fg_tap;

/* Tap `tap` of output `out` in the tables of a RESIZE, whose pairs for this axis start at number `first`. */
FG_INLINE fg_tap fg_resize_tap(source tables, int first, int taps, int out, int tap) {
    fg_tap found = {out, 1};
    if (taps > 0) {
        ptrdiff_t at = 2 * (ptrdiff_t)(first + out * taps + tap);
        found.position = (int)load(tables, at);
        found.weight = load(tables, at + 1);
    }
    return found;
}

FG_INLINE real fg_resize_element(const fg_node *node, const source *operands, int y, int x, int channel) {
    real total = node->op == FG_OP_MAX_POOL ? -INFINITY : 0;
    for (int i = 0; i < FG_MAX(node->y.kernel, 1); i++) {
        fg_tap row = fg_resize_tap(operands[FG_OPERAND_B], 0, node->y.kernel, y, i);
        for (int j = 0; row.position >= 0 && j < FG_MAX(node->x.kernel, 1); j++) {
            fg_tap column = fg_resize_tap(operands[FG_OPERAND_B], node->out.height * node->y.kernel,
                                          node->x.kernel, x, j);
            if (column.position < 0)
                continue;
            real value =
                load(operands[FG_OPERAND_A],
                     (row.position * node->in.width + column.position) * node->in.channels + channel);
            if (node->op == FG_OP_MAX_POOL)
                total = value > total || isnan(value) ? value : total;
            else
                total += row.weight * column.weight * value;
        }
    }
    return total;
}

/* Before the epilogue, if the node has one. */
FG_INLINE real fg_element(const fg_node *node, const source *operands, unsigned index) {
    switch (node->op) {
    case FG_OP_EMBEDDING:
        return fg_embedding_element(node, operands, index);
    case FG_OP_CONCAT:
        return fg_concat_element(node, operands, index);
    case FG_OP_GATHER:
        return fg_operand_element(node, operands, FG_OPERAND_A, index);
    case FG_OP_ELEMENTWISE:
        if (fg_node_is_chain(node))
            return fg_chain_element(node, operands, index);
        return fg_apply(node->function, fg_operand_element(node, operands, FG_OPERAND_A, index),
                        fg_operand_element(node, operands, FG_OPERAND_B, index),
                        fg_operand_element(node, operands, FG_OPERAND_C, index));
    case FG_OP_REDUCE:
        return (real)fg_reduce_part(node, operands, index, 0, 1);
    case FG_OP_AFFINE:
        return load(operands[FG_OPERAND_A], index);
    default:
        break;
    }
    fg_shape out = fg_node_epilogue_shape(node);
    int pixel = (int)index / out.channels, channel = (int)index % out.channels;
    if (node->op == FG_OP_MATMUL)
        return fg_product_element(node, operands, pixel / out.width, pixel % out.width, channel);
    if (!fg_node_has_weights(node))
        return fg_resize_element(node, operands, pixel / out.width, pixel % out.width, channel);
    fg_conv conv = fg_node_conv(node);
    return fg_conv_element(&conv, operands, pixel / out.width, pixel % out.width, channel);
}

FG_INLINE real fg_epilogue_element(const fg_node *node, const source *operands, unsigned index, real x) {
    const fg_epilogue *epilogue = &node->epilogue;
    fg_shape out = fg_node_epilogue_shape(node);
    int pixel = (int)index / out.channels, channel = (int)index % out.channels;
    if (fg_node_has(node, FG_OPERAND_SCALE))
        x *= load(operands[FG_OPERAND_SCALE], channel);
    if (fg_node_has(node, FG_OPERAND_BIAS))
        x += load(operands[FG_OPERAND_BIAS], channel);
    if (fg_node_has(node, FG_OPERAND_IMAGE_SCALE))
        x *= load(operands[FG_OPERAND_IMAGE_SCALE], channel);
    if (fg_node_has(node, FG_OPERAND_IMAGE_SHIFT))
        x += load(operands[FG_OPERAND_IMAGE_SHIFT], channel);
    if (fg_node_has(node, FG_OPERAND_NOISE))
        x += load(operands[FG_OPERAND_NOISE], pixel);
    if (fg_node_has(node, FG_OPERAND_RESIDUAL)) {
        int from =
            fg_residual_pixel(epilogue->residual_shift, out.width, pixel / out.width, pixel % out.width);
        x += load(operands[FG_OPERAND_RESIDUAL], from * out.channels + channel);
    }
    x = epilogue->gain * fg_apply(epilogue->activation, x, 0, 0);
    return x < epilogue->low ? epilogue->low : x > epilogue->high ? epilogue->high : x;
}

#endif
