/* The geometry of feature maps and convolutions. Every map is in height, width, channel order. */
#ifndef FG_SHARED_LAYER_H
#define FG_SHARED_LAYER_H

#include "shared/portable.h"

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int height, width, channels;
} fg_shape;

/* A convolution along one axis. `pad` is at the start and may be negative; the output's size sets the end. */
typedef struct {
    int kernel, stride, dilation, pad;
} fg_window;

/* Weights are [ky][kx][in.channels / groups][out.channels]. Tap k joins output o to input
 * o * stride + k * dilation - pad. If `transposed`, it joins input i to output i * stride + k * dilation -
 * pad. */
typedef struct {
    fg_shape in, out;
    fg_window y, x;
    int groups;
    bool transposed;
} fg_conv;

FG_INLINE size_t fg_shape_pixels(fg_shape shape) {
    return (size_t)shape.height * (size_t)shape.width;
}

FG_INLINE size_t fg_shape_size(fg_shape shape) {
    return fg_shape_pixels(shape) * (size_t)shape.channels;
}

FG_INLINE bool fg_shape_equal(fg_shape a, fg_shape b) {
    return a.height == b.height && a.width == b.width && a.channels == b.channels;
}

/* The same values as the channels of one pixel. */
FG_INLINE fg_shape fg_shape_flat(fg_shape shape) {
    fg_shape flat = {1, 1, (int)fg_shape_size(shape)};
    return flat;
}

/* The input position that kernel tap `tap` joins to position `out`, or -1 where there is none. */
FG_INLINE int fg_window_source(bool transposed, fg_window window, int in_size, int out, int tap) {
    int source = out * window.stride + tap * window.dilation - window.pad;
    if (transposed) {
        int spread = out + window.pad - tap * window.dilation;
        source = spread % window.stride == 0 ? spread / window.stride : -1;
    }
    return source >= 0 && source < in_size ? source : -1;
}

/* The weights of one tap. */
FG_INLINE size_t fg_conv_tap_size(const fg_conv *conv) {
    return (size_t)(conv->in.channels / conv->groups) * (size_t)conv->out.channels;
}

FG_INLINE size_t fg_conv_weight_count(const fg_conv *conv) {
    return fg_conv_tap_size(conv) * (size_t)(conv->y.kernel * conv->x.kernel);
}

#endif
