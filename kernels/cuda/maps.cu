// The kernels that pass once over a map and end in the epilogue: the epilogue alone, resizing, pooling, and
// the end of a fused convolution to RGB.
//
// A thread takes eight channels of one column, four rows at a time. Neighbouring threads take neighbouring
// channels and then neighbouring columns, so that a warp reads and writes whole lines.

#include "cuda/epilogue.cuh"

namespace {

constexpr int thread_count = 128;
constexpr int rgb_prefetch_pixels = 1 << 19; // somewhat more than a large GPU works on at once

struct ThreadElement {
    int image, y, x, channel;

    __host__ __device__ static unsigned per_image(fg_shape shape) {
        return FG_CEIL_DIV(shape.height, site_count) * shape.width *
               (fg_pitch(shape.channels) / group_channels);
    }

    __device__ ThreadElement(fg_shape shape) {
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
    const ThreadElement at(shape);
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
__device__ __forceinline__ void for_each_tap(const fg_map_call &call, int image, const ThreadElement &at,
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
    const ThreadElement at(call.node.out);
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

// The same as for_each_tap for two taps an axis, as in doubling an image, with far fewer instructions. A tap
// that is left out reads the first row or column with a weight of zero.
template <int Channels>
__device__ __forceinline__ void resize_by_pairs(const fg_map_call &call, const float *map,
                                                const ThreadElement &at,
                                                float (&sums)[site_count][Channels]) {
    struct Tap {
        int position;
        float weight;
    };
    auto tap_at = [&](int out, int index) {
        const float2 tap = tap_of(call.resize_tables, 0, 2, out, index);
        return Tap{max(static_cast<int>(tap.x), 0), tap.x < 0 ? 0 : tap.y};
    };
    const int height = call.node.out.height, row_size = call.node.in.width * Channels;
    const Tap left = tap_at(height + at.x, 0), right = tap_at(height + at.x, 1);
    const float *lefts = opaque(map + left.position * Channels),
                *rights = opaque(map + right.position * Channels);
    UNROLLED_FOR (int i = 0; i < 2 * site_count; i++) {
        const Tap row = tap_at(min(at.y + i / 2, height - 1), i % 2);
        const float *first = opaque(lefts + row.position * row_size),
                    *second = opaque(rights + row.position * row_size);
        UNROLLED_FOR (int c = 0; c < Channels; c++)
            sums[i / 2][c] = fmaf(fmaf(__ldg(first + c), left.weight, __ldg(second + c) * right.weight),
                                  row.weight, sums[i / 2][c]);
    }
}

// The epilogue for a few channels instead of eight. Its maps have no scales.
template <int Channels>
__global__ __launch_bounds__(thread_count, 5) void rgb(const GRID_CONSTANT fg_map_call call, int count,
                                                       uint8_t *flags) {
    const fg_epilogue_call &own = call.epilogue;
    const ThreadElement at(own.shape);
    if (at.image >= count)
        return;
    const int size = fg_shape_pixels(own.shape);
    int pixels[site_count], residuals[site_count]; // a site below the map repeats the last row
    float values[site_count][Channels], residual[site_count][Channels] = {};
    auto add_part = [&](int part) {
        const float4 *shares =
            opaque(static_cast<const float4 *>(call.in.data) + (part * count + at.image) * size);
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            const float4 share = __ldg(shares + pixels[site]);
            const float sums[] = {share.x, share.y, share.z};
            UNROLLED_FOR (int c = 0; c < Channels; c++)
                values[site][c] = part ? values[site][c] + sums[c] : sums[c];
        }
    };
    UNROLLED_FOR (int site = 0; site < site_count; site++) {
        const int y = min(at.y + site, own.shape.height - 1);
        pixels[site] = y * own.shape.width + at.x;
        residuals[site] = fg_residual_pixel(own.steps.residual_shift, own.shape.width, y, at.x);
    }
    add_part(0); // these loads are in flight with the residual's
    UNROLLED_FOR (int site = 0; site < site_count; site++)
        if (const unsigned ahead = at.image * size + pixels[site] + rgb_prefetch_pixels; ahead < count * size)
            ptx::prefetch(static_cast<const float4 *>(call.in.data) + ahead);

    const bool resizes = call.node.op == FG_OP_RESIZE;
    const int residual_pixels =
        resizes && own.residual_pixels ? fg_shape_pixels(call.node.in) : own.residual_pixels;
    const float *map =
        opaque(static_cast<const float *>(own.residual.data) + at.image * residual_pixels * Channels);
    auto add_residual = [&](const int(&sources)[site_count], const float(&weights)[site_count]) {
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            const float *from = opaque(map + max(sources[site], 0) * Channels);
            UNROLLED_FOR (int c = 0; c < Channels; c++)
                residual[site][c] =
                    fmaf(__ldg(from + c), sources[site] < 0 ? 0 : weights[site], residual[site][c]);
        }
    };
    if (resizes && call.node.y.kernel == 2 && call.node.x.kernel == 2)
        resize_by_pairs(call, map, at, residual);
    else if (resizes)
        for_each_tap(call, 0, at, add_residual);
    else if (own.residual.data)
        add_residual(residuals, {1, 1, 1, 1});
#pragma unroll 1
    for (int part = 1; part < call.rgb_parts; part++)
        add_part(part);
    if (own.noise.data)
        UNROLLED_FOR (int site = 0; site < site_count; site++)
            UNROLLED_FOR (float &value : residual[site])
                value += __ldg(own.noise.data + at.image * own.noise.stride + pixels[site]);

    const float *table = own.table.data + at.image * own.table.stride;
    auto row = [&](int index, int c) { return __ldg(table + index * group_channels + c); };
    UNROLLED_FOR (int c = 0; c < Channels; c++)
        UNROLLED_FOR (int site = 0; site < site_count; site++)
            values[site][c] =
                fmaf(values[site][c], row(FG_ROW_MULTIPLY, c), row(FG_ROW_ADD, c)) + residual[site][c];
    activate(own.steps.activation, values, Channels);
    if (fg_epilogue_clamps(&own.steps))
        apply(values, [&](float x) { return clamped(own.steps, x); });
    float check = 0; // NaN unless all values are finite
    UNROLLED_FOR (int c = 0; c < Channels; c++)
        UNROLLED_FOR (int site = 0; site < site_count; site++)
            check = fmaf(values[site][c] *= row(FG_ROW_OUT, c), 0, check);
    if (own.out_is_image && check != 0)
        flags[at.image] = 1;
    auto store = [&](auto *elements, auto convert) {
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            auto *to = elements + (at.image * size + pixels[site]) * Channels;
            UNROLLED_FOR (int c = 0; c < Channels; c++)
                to[c] = convert(values[site][c]);
        }
    };
    if (own.out.format == FG_FORMAT_BYTE)
        store(static_cast<uint8_t *>(own.out.data), [&](float x) { return fg_quantize(own.quantizer, x); });
    else
        store(static_cast<float *>(own.out.data), [](float x) { return x; });
}

template <typename Kernel>
cudaError_t run(Kernel kernel, const fg_map_call *call, fg_launch launch) {
    size_t threads = static_cast<size_t>(launch.count) * ThreadElement::per_image(call->epilogue.shape);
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
    const int channels = call->epilogue.shape.channels;
    return run(channels == 1 ? rgb<1> : channels == 2 ? rgb<2> : rgb<FG_RGB_CHANNELS>, call, launch);
}

cudaError_t fg_cuda_resize(const fg_map_call *call, fg_launch launch) {
    return run(call->node.op == FG_OP_MAX_POOL ? resize<true> : resize<false>, call, launch);
}
