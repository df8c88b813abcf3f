/* A convolution as ordinary ones over phases. A transposed convolution of stride s has s phases per axis, and
 * phase p holds the outputs s j + p; any other has one. Within a phase each tap either joins every j to input
 * j * step + offset, or never meets an input. */
#ifndef FG_CUDA_PHASES_H
#define FG_CUDA_PHASES_H

#include "shared/layer.h"

#include <stdbool.h>

typedef struct {
    fg_window window;
    bool transposed;
    int in, out; /* sizes */
    int phases, step;
} fg_axis;

FG_INLINE fg_axis fg_axis_of(const fg_conv *conv, fg_window window, int in, int out) {
    bool transposed = conv->transposed;
    fg_axis axis = {
        window, transposed, in, out, transposed ? window.stride : 1, transposed ? 1 : window.stride};
    return axis;
}

FG_INLINE fg_axis fg_axis_y(const fg_conv *conv) {
    return fg_axis_of(conv, conv->y, conv->in.height, conv->out.height);
}

FG_INLINE fg_axis fg_axis_x(const fg_conv *conv) {
    return fg_axis_of(conv, conv->x, conv->in.width, conv->out.width);
}

/* Outputs in the phase. */
FG_INLINE int fg_phase_size(fg_axis axis, int phase) {
    return FG_CEIL_DIV(axis.out - phase, axis.phases);
}

/* The phase's first tap from `tap` on; the kernel's size if there is none. */
FG_INLINE int fg_phase_next_tap(fg_axis axis, int phase, int tap) {
    while (tap < axis.window.kernel && (phase + axis.window.pad - tap * axis.window.dilation) % axis.phases)
        tap++;
    return tap;
}

FG_INLINE int fg_phase_offset(fg_axis axis, int phase, int tap) {
    int reach = tap * axis.window.dilation - axis.window.pad;
    return axis.transposed ? (phase - reach) / axis.phases : reach;
}

/* The lowest offset of any tap in any phase, for a transposed convolution or a stride of 1. */
FG_INLINE int fg_axis_lowest_offset(fg_axis axis) {
    if (!axis.transposed)
        return -axis.window.pad;
    int spread = axis.window.pad - (axis.window.kernel - 1) * axis.window.dilation;
    return spread > 0 ? FG_CEIL_DIV(spread, axis.phases) : spread / axis.phases;
}

#endif
