// The implicit GEMM of conv_fp32.cu. Each phase of the output (phases.h) is a GEMM of
// its own: a row is one output pixel of one image, and the sum runs over the phase's taps and input channels.
#pragma once

#include "cuda/phases.h"

// Where a row reads and writes. Pixels are counted across images.
struct Row {
    int image; // negative past the last row
    int y, x;  // in the input, before a tap's offset
    int out_pixel;
};

// A block's part of the work. Blocks that read the same input are neighbours, and so meet in L2.
struct Gather {
    fg_axis y, x;
    int phase_y, phase_x, first_row, column_block;

    static unsigned block_count(const fg_conv &conv, int count, int tile_rows, int column_blocks) {
        fg_axis y = fg_axis_y(&conv), x = fg_axis_x(&conv);
        unsigned rows = count * fg_phase_size(y, 0) * fg_phase_size(x, 0);
        return FG_CEIL_DIV(rows, tile_rows) * FG_MIN(y.phases, y.out) * FG_MIN(x.phases, x.out) *
               column_blocks;
    }

    __device__ Gather(const fg_conv &conv, int tile_rows, int column_blocks)
        : y(fg_axis_y(&conv)), x(fg_axis_x(&conv)) {
        int phases_y = min(y.phases, y.out), phases_x = min(x.phases, x.out);
        int slot = blockIdx.x / column_blocks;
        column_block = blockIdx.x % column_blocks;
        phase_x = slot % phases_x;
        phase_y = slot / phases_x % phases_y;
        first_row = slot / phases_x / phases_y * tile_rows;
    }

    __device__ Row row(int index, int count) const {
        int height = fg_phase_size(y, phase_y), width = fg_phase_size(x, phase_x);
        int slot = first_row + index;
        int image = slot / width / height, j_y = slot / width % height, j_x = slot % width;
        if (image >= count)
            return {-1, 0, 0, 0};
        return {image, j_y * y.step, j_x * x.step,
                (image * y.out + j_y * y.phases + phase_y) * x.out + j_x * x.phases + phase_x};
    }
};

// Walks the summed dimension: the phase's taps in order, and within each the channels in steps.
struct Cursor {
    int tap_y, tap_x, channel = 0;
    int offset_y, offset_x;

    __device__ explicit Cursor(const Gather &g) {
        seek(g, 0, 0);
    }

    __device__ bool done(const Gather &g) const {
        return tap_y >= g.y.window.kernel || tap_x >= g.x.window.kernel;
    }

    __device__ int tap(const Gather &g) const {
        return tap_y * g.x.window.kernel + tap_x;
    }

    // The input pixel that the row reads now; negative if it is padding.
    __device__ int source(const Gather &g, Row row) const {
        int y = row.y + offset_y, x = row.x + offset_x;
        bool inside = row.image >= 0 && y >= 0 && y < g.y.in && x >= 0 && x < g.x.in;
        return inside ? (row.image * g.y.in + y) * g.x.in + x : -1;
    }

    __device__ void advance(const Gather &g, int step, int channels) {
        channel += step;
        if (channel < channels)
            return;
        channel = 0;
        seek(g, tap_y, tap_x + 1);
        if (tap_x >= g.x.window.kernel)
            seek(g, tap_y + 1, 0);
    }

  private:
    __device__ void seek(const Gather &g, int from_y, int from_x) {
        tap_y = fg_phase_next_tap(g.y, g.phase_y, from_y);
        tap_x = fg_phase_next_tap(g.x, g.phase_x, from_x);
        offset_y = fg_phase_offset(g.y, g.phase_y, tap_y);
        offset_x = fg_phase_offset(g.x, g.phase_x, tap_x);
    }
};
