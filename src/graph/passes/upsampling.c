/* Moves padding, cropping, upsampling and filters into or past the convolution beside them. */
#include "graph/passes/passes.h"
#include "graph/resize_table.h"

enum {
    MAX_MERGED_KERNEL = 64,
    MAX_FILTERED_WEIGHTS = 64 * 32, /* input channels times output channels, for fg_merge_filter */
};

/* Whether both axes of a RESIZE only copy pixels or leave zeros, and in which form. */
static bool only_repeats(const fg_builder *builder, const fg_node *resize, fg_upsampling forms[2]) {
    for (int axis = 0; axis < 2; axis++) {
        fg_resize_table table = fg_resize_table_of(builder, resize, axis);
        if (!fg_resize_table_is_upsampling(&table, &forms[axis]) || !fg_upsampling_repeats(&forms[axis]))
            return false;
    }
    return fg_has_empty_epilogue(resize);
}

/* Keeps a rewritten convolution only if its sizes are still within the limits. */
static void replace_if_valid(fg_builder *builder, int index, fg_node node) {
    fg_conv conv = fg_node_conv(&node);
    fg_error ignored;
    if (fg_conv_check(&conv, &ignored) == FG_OK)
        fg_replace_node(builder, index, node);
}

/* A crop after a convolution, as in Keras's "same" padding, is a change of that convolution's padding. */
void fg_crop_convolution(fg_builder *builder, int index) {
    const fg_node *crop = &builder->graph.nodes[index];
    const fg_node *before = fg_value_producer(&builder->graph, crop->operands[FG_OPERAND_A].value);
    fg_upsampling forms[2];
    if (crop->op != FG_OP_RESIZE || !before || !fg_node_is_convolution(before) ||
        !fg_has_one_reader(builder, before) || !fg_node_is_plain(before) ||
        !fg_shape_equal(before->out, crop->in) || !only_repeats(builder, crop, forms))
        return;
    fg_node node = *before;
    node.out = crop->out;
    for (int axis = 0; axis < 2; axis++) {
        fg_window *window = axis ? &node.x : &node.y;
        int start = -forms[axis].first, kept = axis ? crop->out.width : crop->out.height;
        if (forms[axis].stride != 1 || start < 0 || start + kept > (axis ? crop->in.width : crop->in.height))
            return;
        window->pad += node.op == FG_OP_TCONV ? start : -start * window->stride;
    }
    replace_if_valid(builder, index, node);
}

/* The RESIZE that a convolution reads, or NULL. */
static const fg_node *resize_before(const fg_builder *builder, const fg_node *node) {
    const fg_node *resize = fg_operand_from(builder, node, FG_OPERAND_A, FG_OP_RESIZE);
    bool fits = resize && fg_node_is_convolution(node) && fg_shape_equal(resize->out, node->in);
    return fits && fg_has_empty_epilogue(resize) ? resize : NULL;
}

static bool keeps_constant_maps(const fg_builder *builder, const fg_node *resize) {
    for (int axis = 0; axis < 2; axis++) {
        fg_resize_table table = fg_resize_table_of(builder, resize, axis);
        for (int out = 0; out < table.out; out++) {
            double sum = 0;
            for (int tap = 0; tap < FG_MAX(table.taps, 1); tap++)
                sum += fg_resize_table_tap(&table, out, tap).weight;
            if (fabs(sum - 1) > 1e-7)
                return false;
        }
    }
    return true;
}

/* A 1x1 convolution gives the same before an enlargement as after it, and has fewer pixels there. */
void fg_convolve_before_resize(fg_builder *builder, int index) {
    fg_node node = builder->graph.nodes[index];
    const fg_node *before = resize_before(builder, &node);
    if (!before || !fg_node_is_pointwise(&node) || !fg_has_linear_epilogue(&node) ||
        fg_shape_pixels(before->in) >= fg_shape_pixels(before->out) ||
        FG_MAX(before->in.height, before->in.width) > FG_MAX(node.in.height, node.in.width) ||
        !keeps_constant_maps(builder, before))
        return;
    fg_node resize = *before;
    node.operands[FG_OPERAND_A] = resize.operands[FG_OPERAND_A];
    node.in = resize.in;
    resize.in.channels = resize.out.channels = node.out.channels;
    node.out = resize.in;
    resize.operands[FG_OPERAND_A].value = fg_builder_add_node(builder, node);
    fg_replace_node(builder, index, resize);
}

/* A filter that keeps the count of pixels, such as Inception's average pooling, has fewer channels to read
 * after a 1x1 convolution that narrows the map. The filter takes the epilogue, so zero padding gets no bias.
 */
void fg_convolve_before_filter(fg_builder *builder, int index) {
    const fg_node node = builder->graph.nodes[index];
    const fg_node *before = resize_before(builder, &node);
    if (!before || !fg_node_is_pointwise(&node) || !fg_has_one_reader(builder, before) ||
        !fg_shape_equal(before->in, before->out) || node.out.channels >= node.in.channels)
        return;
    fg_node filter = *before, conv = fg_node_of(node.op, node.out);
    conv.in = node.in;
    conv.y = conv.x = node.x;
    conv.groups = node.groups;
    conv.operands[FG_OPERAND_A] = filter.operands[FG_OPERAND_A];
    conv.operands[FG_OPERAND_B] = node.operands[FG_OPERAND_B];
    filter.in = filter.out = node.out;
    filter.epilogue = node.epilogue;
    for (int slot = FG_OPERAND_SCALE; slot < FG_OPERAND_COUNT; slot++)
        filter.operands[slot] = node.operands[slot];
    filter.operands[FG_OPERAND_A] = (fg_operand){fg_builder_add_node(builder, conv), 0};
    fg_replace_node(builder, index, filter);
}

/* The kernel convolved with the taps of `forms`. */
static fg_operand merged_weights(fg_builder *builder, const fg_node *node, const fg_node *merged,
                                 const fg_upsampling forms[2]) {
    fg_conv conv = fg_node_conv(node);
    size_t size = fg_conv_tap_size(&conv);
    int taps = conv.y.kernel * conv.x.kernel;
    fg_operand result = {0};
    float *weights =
        fg_builder_add_floats(builder, size * (size_t)(merged->y.kernel * merged->x.kernel), &result.value);
    for (int tap = 0; weights && tap < taps; tap++) {
        fg_array from = fg_array_from(fg_builder_array(builder, node->operands[FG_OPERAND_B]),
                                      (ptrdiff_t)size * (conv.transposed ? tap : taps - 1 - tap));
        for (int y = 0; y < forms[0].length; y++)
            for (int x = 0; x < forms[1].length; x++) {
                float *to = weights + size * (size_t)((tap / conv.x.kernel + y) * merged->x.kernel +
                                                      tap % conv.x.kernel + x);
                double tap_weight = (double)forms[0].taps[y] * forms[1].taps[x];
                for (size_t i = 0; i < size; i++)
                    to[i] += (float)(tap_weight * fg_array_at(from, (ptrdiff_t)i));
            }
    }
    return result;
}

/* Zeros around a map are the padding of the convolution after them. Repeating pixels and then convolving is
 * one transposed convolution: for a kernel of 3 after doubling, 4 products for each output instead of 9. */
void fg_merge_upsampling(fg_builder *builder, int index) {
    const fg_node *node = &builder->graph.nodes[index];
    const fg_node *resize = resize_before(builder, node);
    fg_upsampling forms[2];
    if (!resize || !only_repeats(builder, resize, forms))
        return;
    bool enlarges = forms[0].stride > 1 || forms[1].stride > 1, transposed = node->op == FG_OP_TCONV;
    fg_node merged = *node;
    merged.in = resize->in;
    merged.operands[FG_OPERAND_A] = resize->operands[FG_OPERAND_A];
    for (int axis = 0; axis < 2; axis++) {
        const fg_upsampling *form = &forms[axis];
        fg_window *window = axis ? &merged.x : &merged.y;
        int64_t end = (int64_t)((axis ? resize->in.width : resize->in.height) - 1) * form->stride +
                      form->first + form->length;
        if (form->first < 0 || end > (axis ? resize->out.width : resize->out.height))
            return; /* the convolution would see the pixels that were cropped */
        if (!enlarges) {
            window->pad += transposed ? -form->first * window->stride : form->first;
            continue;
        }
        if (window->stride != 1 || window->dilation != 1 || window->kernel > MAX_MERGED_KERNEL ||
            !fg_has_constant_weights(builder, node))
            return;
        int pad = (transposed ? window->pad : window->kernel - 1 - window->pad) - form->first;
        *window = (fg_window){window->kernel + form->length - 1, form->stride, 1, pad};
    }
    if (enlarges) {
        merged.op = FG_OP_TCONV;
        merged.operands[FG_OPERAND_B] = merged_weights(builder, node, &merged, forms);
    }
    replace_if_valid(builder, index, merged);
}

/* Whether the epilogue only multiplies each channel, by numbers of each image. */
static bool only_scales_images(fg_node node) {
    node.operands[FG_OPERAND_IMAGE_SCALE] = (fg_operand){0};
    return fg_has_empty_epilogue(&node);
}

/* A filter after a transposed convolution, as in StyleGAN2, is one with a larger kernel. That has four times
 * the products, so it pays only where there are so few channels that storing the map between them takes
 * longer. */
void fg_merge_filter(fg_builder *builder, int index) {
    const fg_node *filter = &builder->graph.nodes[index];
    const fg_node *before = fg_operand_from(builder, filter, FG_OPERAND_A, FG_OP_TCONV);
    if (filter->op != FG_OP_RESIZE || filter->x.stride != 1 || !before ||
        !fg_has_one_reader(builder, before) || !fg_has_constant_weights(builder, before) ||
        !only_scales_images(*before) || before->groups != 1 || !fg_shape_equal(before->out, filter->in) ||
        (int64_t)before->in.channels * before->out.channels > MAX_FILTERED_WEIGHTS ||
        fg_node_has(filter, FG_OPERAND_SCALE) || fg_node_has(filter, FG_OPERAND_IMAGE_SCALE) ||
        fg_node_has(filter, FG_OPERAND_IMAGE_SHIFT))
        return;
    fg_node merged = *before;
    fg_upsampling forms[2];
    for (int axis = 0; axis < 2; axis++) {
        fg_resize_table table = fg_resize_table_of(builder, filter, axis);
        fg_window *window = axis ? &merged.x : &merged.y;
        int64_t whole =
            (int64_t)((axis ? before->in.width : before->in.height) - 1) * window->stride + window->kernel;
        if (window->stride != 2 || window->dilation != 1 || window->kernel > MAX_MERGED_KERNEL ||
            window->pad != 0 || whole != table.in || !fg_resize_table_is_upsampling(&table, &forms[axis]))
            return;
        *window = (fg_window){window->kernel + forms[axis].length - 1, 2, 1, -forms[axis].first};
    }
    merged.out = filter->out;
    merged.epilogue = filter->epilogue;
    merged.operands[FG_OPERAND_IMAGE_SHIFT] = filter->operands[FG_OPERAND_BIAS];
    merged.operands[FG_OPERAND_NOISE] = filter->operands[FG_OPERAND_NOISE];
    merged.operands[FG_OPERAND_RESIDUAL] = filter->operands[FG_OPERAND_RESIDUAL];
    merged.operands[FG_OPERAND_B] = merged_weights(builder, before, &merged, forms);
    replace_if_valid(builder, index, merged);
}
