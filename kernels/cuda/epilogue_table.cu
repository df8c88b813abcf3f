// Merges what an epilogue does to each channel into one table, with the scales of its maps. A thread makes
// one channel of one image.

#include "cuda/launch.cuh"

namespace {

// multiply * x + add
struct Line {
    float multiply, add;

    __device__ Line then(const fg_affine &affine, int image, int channel) const {
        Line line = *this;
        for (int i = 0; i < static_cast<int>(FG_LENGTH(affine.steps)); i++) {
            if (!affine.steps[i].data)
                continue;
            const float operand = affine.steps[i].data[image * affine.steps[i].stride + channel];
            line = i % 2 ? Line{line.multiply, line.add + operand} : line.times(operand);
        }
        return line;
    }

    __device__ Line times(float factor) const {
        return {multiply * factor, add * factor};
    }
};

static_assert(FG_OPERAND_BIAS == FG_OPERAND_SCALE + 1 && FG_OPERAND_IMAGE_SCALE == FG_OPERAND_SCALE + 2,
              "products and sums take turns");

__device__ float scale_of(fg_scales map, int channel) {
    return map.scales ? map.scales[channel % map.channels] : 1;
}

__global__ void epilogue_table(const GRID_CONSTANT fg_table_call call) {
    const int pitch = fg_pitch(call.channels), image = item_index() / pitch, channel = item_index() % pitch;
    if (image >= call.images)
        return;
    float rows[FG_ROW_COUNT] = {};
    rows[FG_ROW_ADD] = !call.out_is_scaled_first; // in the padding, where every activation must give a number
    if (channel < call.channels) {
        Line line = {call.multipliers ? call.multipliers[channel] * call.high_share
                                      : 1 / scale_of(call.in, channel),
                     0};
        if (call.statistics) {
            const float2 statistics =
                call.statistics[image * call.groups + channel / (call.channels / call.groups)];
            line = Line{line.multiply, -statistics.x}.times(statistics.y);
        }
        line = line.then(call.first_steps, image, channel);
        const Line gain = {call.first_steps.gain, 0};
        const Line before_fused = call.has_out ? Line{1 / scale_of(call.out, channel), 0} : gain;
        const Line fused = before_fused.then(call.fused_steps, image, channel % call.map_channels)
                               .times(call.fused_steps.gain * scale_of(call.fused_out, channel));
        const float early = call.out_is_scaled_first ? scale_of(call.out, channel) : 1; // a power of two
        rows[FG_ROW_MULTIPLY] = early * line.multiply;
        rows[FG_ROW_ADD] = early * line.add;
        rows[FG_ROW_RESIDUAL] = early / scale_of(call.residual, channel);
        rows[FG_ROW_OUT] = gain.multiply * scale_of(call.out, channel);
        rows[FG_ROW_FUSED_MULTIPLY] = fused.multiply;
        rows[FG_ROW_FUSED_ADD] = fused.add;
#pragma unroll
        for (int k = 0; k < FG_RGB_CHANNELS; k++)
            if (k < call.rgb_channels)
                rows[FG_ROW_RGB + k] = gain.then(call.rgb_steps, image, channel).multiply *
                                       call.rgb_steps.gain *
                                       call.rgb_weights[channel * call.rgb_channels + k] / early;
    }
#pragma unroll
    for (int row = 0; row < FG_ROW_COUNT; row++)
        if (row < FG_ROW_RGB || call.rgb_channels > 0)
            call.table[(static_cast<size_t>(image) * FG_ROW_COUNT + row) * pitch + channel] = rows[row];
}

} // namespace

cudaError_t fg_cuda_prepare_epilogue_table() {
    return prepare_kernels(0, epilogue_table);
}

cudaError_t fg_cuda_epilogue_table(const fg_table_call *call, cudaStream_t stream) {
    return launch_kernel(epilogue_table,
                         item_blocks(static_cast<size_t>(call->images) * fg_pitch(call->channels)),
                         item_threads, 0, stream, *call);
}
