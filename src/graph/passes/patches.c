/* A strided convolution of an image has few channels for each tap, which wastes most of a product's depth.
 * Where it needs no padding, its patches are gathered first (im2col), and it becomes a 1x1 convolution. */
#include "graph/access.h"
#include "graph/passes/passes.h"

enum {
    MAX_IMAGE_CHANNELS = 4,
};

static bool stays_inside(fg_window window, int in_size, int out_size) {
    return window.pad == 0 && window.stride > 1 &&
           (out_size - 1) * window.stride + (window.kernel - 1) * window.dilation < in_size;
}

/* Where the map is a transposed image, the patches are read from the image itself. */
static void find_pixels(const fg_builder *builder, const fg_node *conv, fg_operand *from, int *pixel_stride,
                        int *channel_stride) {
    const fg_node *gather = fg_operand_from(builder, conv, FG_OPERAND_A, FG_OP_GATHER);
    const fg_access *access = gather ? &gather->accesses[FG_OPERAND_A] : NULL;
    bool transposes = access && access->rank == 2 && access->sizes[1] == conv->in.channels;
    *from = (transposes ? gather : conv)->operands[FG_OPERAND_A];
    *pixel_stride = transposes ? access->strides[0] : conv->in.channels;
    *channel_stride = transposes ? access->strides[1] : 1;
}

void fg_unfold_patches(fg_builder *builder, int index) {
    fg_node conv = builder->graph.nodes[index];
    fg_shape in = conv.in, out = conv.out;
    double depth = (double)conv.y.kernel * conv.x.kernel * in.channels;
    if (conv.op != FG_OP_CONV || conv.groups != 1 || in.channels > MAX_IMAGE_CHANNELS ||
        !stays_inside(conv.y, in.height, out.height) || !stays_inside(conv.x, in.width, out.width) ||
        depth > out.channels)
        return;
    fg_node patches = fg_node_of(FG_OP_GATHER, (fg_shape){out.height, out.width, (int)depth});
    int pixel = 0, channel = 0;
    find_pixels(builder, &conv, &patches.operands[FG_OPERAND_A], &pixel, &channel);
    int64_t row = (int64_t)pixel * in.width;
    const int64_t digits[][2] = {{out.height, row * conv.y.stride},
                                 {out.width, (int64_t)pixel * conv.x.stride},
                                 {conv.y.kernel, row * conv.y.dilation},
                                 {conv.x.kernel, (int64_t)pixel * conv.x.dilation},
                                 {in.channels, channel}};
    for (size_t i = 0; i < FG_LENGTH(digits); i++)
        fg_access_append(&patches.accesses[FG_OPERAND_A], digits[i][0], digits[i][1]);
    conv.in = patches.out;
    conv.y = conv.x = (fg_window){1, 1, 1, 0};
    conv.operands[FG_OPERAND_A] = (fg_operand){fg_builder_add_node(builder, patches), 0};
    fg_replace_node(builder, index, conv);
}
