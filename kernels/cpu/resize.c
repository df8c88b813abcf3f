#include "cpu/resize.h"

/* A row with the spare line that whole vectors need. */
static size_t row_size(fg_shape shape) {
    return FG_ROUND_UP((size_t)shape.width * (size_t)shape.channels, FG_LINE) + FG_LINE;
}

size_t fg_resize_scratch_size(const fg_node *node) {
    return row_size(node->in) + row_size(node->out);
}

void fg_resize_run(const fg_cpu_call *call) {
    const fg_node *node = call->node;
    size_t height = (size_t)node->out.height, channels = (size_t)node->in.channels;
    size_t in_row = (size_t)node->in.width * channels, y_taps = (size_t)node->y.kernel;
    bool takes_max = node->op == FG_OP_MAX_POOL;
    float *mixed_rows = call->scratch, *mixed_columns = mixed_rows + row_size(node->in);
    fg_index_range rows = fg_call_part(call, call->count * height);
    for (size_t row = rows.first; row < rows.end; row++) {
        size_t image = row / height, y = row % height;
        const float *values = fg_call_operand(call, FG_OPERAND_A, image);
        const float *pairs = fg_call_operand(call, FG_OPERAND_B, image);
        if (y_taps > 0)
            call->simd->resample(
                &(fg_resampling){values, pairs + 2 * y * y_taps, 1, y_taps, in_row, takes_max, mixed_rows});
        values = y_taps > 0 ? mixed_rows : values + y * in_row;
        if (node->x.kernel > 0) {
            call->simd->resample(&(fg_resampling){values, pairs + 2 * height * y_taps,
                                                  (size_t)node->out.width, (size_t)node->x.kernel, channels,
                                                  takes_max, mixed_columns});
            values = mixed_columns;
        }
        fg_finish_row(call, image, (int)y, values);
    }
}
