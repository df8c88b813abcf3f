/* One layer of a generator: what every kernel computes. kernels/cpu/reference.c spells out each kind.
 *
 * Every feature map is in height, width, channel order. A layer holds no pointers: its arrays are offsets
 * into the model's one block of parameters, so layers can be broadcast and passed to a GPU as they are. */
#ifndef FG_SHARED_LAYER_H
#define FG_SHARED_LAYER_H

#include "shared/portable.h"

#include <math.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int height, width, channels;
} fg_shape;

typedef enum {
    FG_ACTIVATION_NONE,
    FG_ACTIVATION_RELU,
    FG_ACTIVATION_LEAKY_RELU, /* x < 0 ? alpha x : x */
    FG_ACTIVATION_ELU,        /* gamma (x < 0 ? alpha (exp(x) - 1) : x); ELU has gamma 1, SELU both */
    FG_ACTIVATION_TANH,
    FG_ACTIVATION_SIGMOID,
} fg_activation_kind;

typedef struct {
    fg_activation_kind kind;
    float alpha, gamma;
} fg_activation;

typedef enum {
    /* weights [inputs][outputs], bias [outputs], over the flattened maps */
    FG_LAYER_DENSE,
    /* weights [ky][kx][in.channels / groups][out.channels], bias [out.channels];
     * output o reads input o * stride + k * dilation - pad */
    FG_LAYER_CONV,
    /* weights and bias as for CONV; input i adds to output i * stride + k * dilation - pad */
    FG_LAYER_TCONV,
    /* out[i] = in[i] * weights[i % period] + bias[i % period]; `period` divides the map's size */
    FG_LAYER_AFFINE,
    /* each channel of each image to mean 0 and variance 1 (plus epsilon), then weights and bias [channels] */
    FG_LAYER_INSTANCE_NORM,
    /* weights: one fg_blend per output row, then one per output column */
    FG_LAYER_RESIZE,
    /* out[i] = in[weights[i]], the weights being int32: crops, transposes, depth to space */
    FG_LAYER_GATHER,
} fg_layer_kind;

/* A convolution along one axis. `pad` is at the start and may be negative; the output's size sets the end. */
typedef struct {
    int kernel, stride, dilation, pad;
} fg_window;

/* in[low] + (in[high] - in[low]) * fraction along one axis. Nearest has low == high. */
typedef struct {
    int32_t low, high;
    float fraction;
} fg_blend;

typedef struct {
    fg_layer_kind kind;
    fg_shape in, out;         /* `in` has the size of the previous `out`, but may have another shape */
    fg_window y, x;           /* CONV, TCONV */
    int groups;               /* CONV, TCONV */
    int period;               /* AFFINE */
    float epsilon;            /* INSTANCE_NORM */
    fg_activation activation; /* applied last, by every kind */
    size_t weights, bias;     /* offsets into the parameters, in 4-byte words */
} fg_layer;

FG_INLINE size_t fg_shape_size(fg_shape shape) {
    return (size_t)shape.height * (size_t)shape.width * (size_t)shape.channels;
}

/* The input position that kernel tap `tap` joins to position `out`, or -1 where there is none. */
FG_INLINE int fg_window_source(fg_layer_kind kind, fg_window window, int in_size, int out, int tap) {
    int source = out * window.stride + tap * window.dilation - window.pad;
    if (kind == FG_LAYER_TCONV) {
        int spread = out + window.pad - tap * window.dilation;
        source = spread % window.stride == 0 ? spread / window.stride : -1;
    }
    return source >= 0 && source < in_size ? source : -1;
}

/* NaN stays NaN, so that a broken image can be noticed. */
FG_INLINE float fg_activate(fg_activation activation, float x) {
    switch (activation.kind) {
    case FG_ACTIVATION_RELU:
        return x < 0 ? 0 : x;
    case FG_ACTIVATION_LEAKY_RELU:
        return x < 0 ? activation.alpha * x : x;
    case FG_ACTIVATION_ELU:
        return activation.gamma * (x < 0 ? activation.alpha * expm1f(x) : x);
    case FG_ACTIVATION_TANH:
        return tanhf(x);
    case FG_ACTIVATION_SIGMOID:
        return 1 / (1 + expf(-x));
    default:
        return x;
    }
}

#endif
