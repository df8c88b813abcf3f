// The kernels that pass once over a map and end in the epilogue: the epilogue alone, resizing, pooling, and
// the end of a fused convolution to RGB.
//
// A thread takes eight channels of one column, four rows at a time. Neighbouring threads take neighbouring
// channels and then neighbouring columns, so that a warp reads and writes whole lines.

#include "cuda/epilogue.cuh"

namespace {

constexpr int thread_count = 128;

struct Place {
    int image, y, x, channel;

    __host__ __device__ static unsigned per_image(fg_shape shape) {
        return FG_CEIL_DIV(shape.height, site_count) * shape.width *
               (fg_pitch(shape.channels) / group_channels);
    }

    __device__ Place(fg_shape shape) {
        const unsigned index = blockIdx.x * thread_count + threadIdx.x,
                       groups = fg_pitch(shape.channels) / group_channels;
        const unsigned column = index / groups, strip = column / shape.width,
                       strips = FG_CEIL_DIV(shape.height, site_count);
        channel = index % groups * group_channels;
        x = column % shape.width;
        y = strip % strips * site_count;
        image = strip / strips;
    }

    __device__ void set_sites(Epilogue &epilogue) const {
        UNROLLED_FOR (int site = 0; site < site_count; site++)
            epilogue.set_site(site, image, y + site, x);
    }
};

__global__ __launch_bounds__(thread_count, 4) void affine(const GRID_CONSTANT fg_map_call call, int count,
                                                          uint8_t *flags) {
    const fg_shape shape = call.epilogue.shape;
    const Place at(shape);
    if (at.image >= count)
        return;
    Epilogue epilogue(call.epilogue, flags);
    at.set_sites(epilogue);
    Groups values;
    load_groups(call.in, shape.channels, epilogue.pixels, at.channel, values);
    epilogue.finish(at.channel, values);
}

// The input position and the weight of a tap, as shared/node.h lays them out.
__device__ float2 tap_of(const float *tables, int first, int count, int out, int tap) {
    return count ? __ldg(reinterpret_cast<const float2 *>(tables) + first + out * count + tap)
                 : float2{static_cast<float>(out), 1};
}

// Calls visit(the input pixels, their weights) for each tap of the thread's sites. A pixel may be negative.
template <typename Visit>
__device__ __forceinline__ void for_each_tap(const fg_map_call &call, int image, const Place &at,
                                             Visit visit) {
    const fg_node &node = call.node;
    for (int i = 0; i < max(node.y.kernel, 1); i++) {
        float2 rows[site_count];
        UNROLLED_FOR (int site = 0; site < site_count; site++)
            rows[site] =
                tap_of(call.resize_tables, 0, node.y.kernel, min(at.y + site, node.out.height - 1), i);
        for (int j = 0; j < max(node.x.kernel, 1); j++) {
            const float2 column =
                tap_of(call.resize_tables, node.out.height * node.y.kernel, node.x.kernel, at.x, j);
            int pixels[site_count];
            float weights[site_count];
            UNROLLED_FOR (int site = 0; site < site_count; site++) {
                pixels[site] =
                    rows[site].x < 0 || column.x < 0
                        ? -1
                        : (image * node.in.height + static_cast<int>(rows[site].x)) * node.in.width +
                              static_cast<int>(column.x);
                weights[site] = rows[site].y * column.y;
            }
            visit(pixels, weights);
        }
    }
}

template <bool Largest>
__global__ __launch_bounds__(thread_count, 4) void resize(const GRID_CONSTANT fg_map_call call, int count,
                                                          uint8_t *flags) {
    const Place at(call.node.out);
    if (at.image >= count)
        return;
    Groups values = {};
    if (Largest)
        apply(values, [](float) { return -INFINITY; });
    for_each_tap(call, at.image, at, [&](const auto &pixels, const auto &weights) {
        Groups in;
        load_groups(call.in, call.node.in.channels, pixels, at.channel, in);
        UNROLLED_FOR (int site = 0; site < site_count; site++)
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                values[site][c] = !Largest           ? fmaf(in[site][c], weights[site], values[site][c])
                                  : pixels[site] < 0 ? values[site][c]
                                                     : larger(in[site][c], values[site][c]);
    });
    Epilogue epilogue(call.epilogue, flags);
    at.set_sites(epilogue);
    epilogue.finish(at.channel, values);
}

// The epilogue for three channels instead of eight. Its maps have no scales.
__global__ __launch_bounds__(thread_count, 6) void rgb(const GRID_CONSTANT fg_map_call call, int count,
                                                       uint8_t *flags) {
    const fg_epilogue_call &own = call.epilogue;
    const Place at(own.shape);
    if (at.image >= count)
        return;
    const int channels = own.shape.channels;
    Epilogue sites(own, flags);
    at.set_sites(sites);
    float values[site_count][FG_RGB_CHANNELS] = {}, residual[site_count][FG_RGB_CHANNELS] = {};
    for (int part = 0; part < call.rgb_parts; part++)
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            const float4 share =
                __ldg(static_cast<const float4 *>(call.in.data) +
                      part * (count * fg_shape_pixels(own.shape)) + max(sites.pixels[site], 0));
            values[site][0] += share.x, values[site][1] += share.y, values[site][2] += share.z;
        }
    auto add_residual = [&](const int(&pixels)[site_count], const float(&weights)[site_count]) {
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            const float *from = static_cast<const float *>(own.residual.data) + pixels[site] * channels;
            UNROLLED_FOR (int c = 0; c < FG_RGB_CHANNELS; c++)
                residual[site][c] = fmaf(pixels[site] >= 0 && c < channels ? __ldg(from + c) : 0,
                                         weights[site], residual[site][c]);
        }
    };
    if (call.node.op == FG_OP_RESIZE)
        for_each_tap(call, own.residual_pixels ? at.image : 0, at, add_residual);
    else if (own.residual.data)
        add_residual(sites.residuals, {1, 1, 1, 1});
    auto table = [&](int row, int c) {
        return __ldg(own.table.data + at.image * own.table.stride + row * group_channels + c);
    };
    UNROLLED_FOR (int c = 0; c < FG_RGB_CHANNELS; c++)
        UNROLLED_FOR (int site = 0; site < site_count; site++)
            values[site][c] = fmaf(values[site][c], table(FG_ROW_MULTIPLY, c), table(FG_ROW_ADD, c)) +
                              sites.noise[site] + residual[site][c];
    activate(own.steps.activation, values, channels);
    if (fg_epilogue_clamps(&own.steps))
        apply(values, [&](float x) { return clamped(own.steps, x); });
    UNROLLED_FOR (int c = 0; c < FG_RGB_CHANNELS; c++) {
        const float gain = table(FG_ROW_OUT, c);
        UNROLLED_FOR (int site = 0; site < site_count; site++)
            if (sites.pixels[site] >= 0 && c < channels)
                store_value(own, own.out, sites.pixels[site] * channels + c, values[site][c] * gain,
                            flags + at.image);
    }
}

template <typename Kernel>
cudaError_t run(Kernel kernel, const fg_map_call *call, fg_launch launch) {
    size_t threads = static_cast<size_t>(launch.count) * Place::per_image(call->epilogue.shape);
    return launch_kernel(kernel, static_cast<unsigned>(FG_CEIL_DIV(threads, thread_count)), thread_count, 0,
                         launch.stream, *call, launch.count, launch.flags);
}

} // namespace

cudaError_t fg_cuda_prepare_maps() {
    return prepare_kernels(0, affine);
}

cudaError_t fg_cuda_affine(const fg_map_call *call, fg_launch launch) {
    return run(affine, call, launch);
}

cudaError_t fg_cuda_rgb(const fg_map_call *call, fg_launch launch) {
    return run(rgb, call, launch);
}

cudaError_t fg_cuda_resize(const fg_map_call *call, fg_launch launch) {
    return run(call->node.op == FG_OP_MAX_POOL ? resize<true> : resize<false>, call, launch);
}
