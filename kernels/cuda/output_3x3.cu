// A last 3x3 convolution to at most four channels, on the tensor cores of sm_80 and later.
//
// GEMM    output_3x3.cuh's, which lets the kernel run at the memory's speed.
// Warps   Independent. Each walks down a strip that is 32 pixels wide, reading the input straight into
//         registers. A lane has four neighbouring pixels, and all taps of channel lane % 4. Strips overlap by
//         two pixels.
// Shared  Only the weights, in the order in which the lanes hold them: [plane][step][tile][lane].
//
// Where the epilogue of the layer before has made the products, a second kernel only adds up its blocks.

#include "cuda/mma.cuh"
#include "cuda/output_3x3.cuh"

namespace {

constexpr int thread_count = 256, warp_count = thread_count / warp_size;
constexpr int strip_width = 32, strip_rows = 32, own_pixels = site_count, tap_tiles = OutputProducts::tiles;
constexpr int step_channels = row_channels, step_vectors = tap_tiles * warp_size;
constexpr int max_shared_bytes = 2 * FG_OUTPUT_3X3_MAX_PITCH / step_channels * step_vectors * sizeof(uint4);

static_assert(max_shared_bytes <= 99 << 10, "sm_86 and sm_89 have 99 KB");

struct Problem {
    fg_tensor_call call;
    uint8_t *flags;
    int steps, strips_x, strips_y, item_count;
};

#if __CUDA_ARCH__ >= 800

template <int Planes>
__device__ void stage_weights(const Problem &p, uint4 *weights) {
    const fg_packed &packed = p.call.packed;
    for (int i = threadIdx.x; i < Planes * p.steps * step_vectors; i += thread_count) {
        const int at = OutputProducts::weights_at(i % step_vectors / warp_size, i % warp_size, packed.pitch);
        const int plane = i / step_vectors / p.steps, channel = i / step_vectors % p.steps * step_channels;
        const uint16_t *from = packed.weights + plane * fg_packed_plane_size(&packed) + at + channel;
        weights[i] = at >= 0 ? *reinterpret_cast<const uint4 *>(from) : uint4{};
    }
    __syncthreads();
}

template <int Planes>
__device__ __forceinline__ void make_strip(const Problem &p, const uint4 *weights, int image, int first_y,
                                           int left) {
    const fg_epilogue_call &own = p.call.epilogue;
    const fg_shape shape = own.shape;
    const int lane = threadIdx.x % warp_size, channel = lane % 4, x = left + lane / 4 * own_pixels,
              pitch = p.call.packed.pitch, end_y = min(first_y + strip_rows, shape.height);
    const float multiplier = p.call.packed.multipliers[channel], bias = p.call.packed.biases[channel];
    uint4 next[Planes][own_pixels];
    auto load = [&](int y, int step) {
        const int first = step * step_channels + lane % 4 * group_channels;
        const uint16_t *from = static_cast<const uint16_t *>(p.call.in.data) +
                               (((image * shape.height + y) * shape.width + x) * pitch + first);
        const bool real = y < shape.height && y <= end_y;
        UNROLLED_FOR (int plane = 0; plane < Planes; plane++)
            UNROLLED_FOR (int i = 0; i < own_pixels; i++)
                next[plane][i] = ptx::load_if(from + plane * p.call.in.plane_size + i * pitch,
                                              real && x + i < shape.width);
    };
    load(max(first_y - 1, 0), 0);
    float above[own_pixels] = {}, level[own_pixels] = {}; // what the outputs in rows y - 1 and y have so far
#pragma unroll 1
    for (int y = max(first_y - 1, 0); y <= end_y; y++) {
        OutputProducts products;
#pragma unroll 1
        for (int step = 0; step < p.steps && y < shape.height; step++) {
            uint4 pixels[Planes][own_pixels];
            UNROLLED_FOR (int i = 0; i < Planes * own_pixels; i++)
                pixels[i / own_pixels][i % own_pixels] = next[i / own_pixels][i % own_pixels];
            load(y + (step + 1 == p.steps), step + 1 == p.steps ? 0 : step + 1);
            UNROLLED_FOR (int tile = 0; tile < tap_tiles; tile++) {
                const uint4 *high = weights + step * step_vectors + tile * warp_size + lane;
                if (Planes > 1) {
                    products.add(tile, pixels[Planes - 1], *high);
                    products.add(tile, pixels[0], high[p.steps * step_vectors]);
                }
                products.add(tile, pixels[0], *high);
            }
        }
        float rows[3][own_pixels];
        UNROLLED_FOR (int ky = 0; ky < 3; ky++) {
            auto product = [&](int kx, int i) { return products.at(i, ky, kx); };
            const float before = __shfl_up_sync(whole_warp, product(0, own_pixels - 1), 4),
                        after = __shfl_down_sync(whole_warp, product(2, 0), 4);
            UNROLLED_FOR (int i = 0; i < own_pixels; i++)
                rows[ky][i] = (i > 0      ? product(0, max(i - 1, 0))
                               : lane < 4 ? 0
                                          : before) +
                              product(1, i) +
                              (i + 1 < own_pixels      ? product(2, min(i + 1, own_pixels - 1))
                               : lane >= warp_size - 4 ? 0
                                                       : after);
        }
        float values[1][own_pixels];
        UNROLLED_FOR (int i = 0; i < own_pixels; i++) {
            values[0][i] = fmaf(above[i] + rows[2][i], multiplier, bias);
            above[i] = level[i] + rows[1][i];
            level[i] = rows[0][i];
        }
        if (y <= first_y)
            continue;
        activate(own.steps.activation, values, own_pixels);
        UNROLLED_FOR (int i = 0; i < own_pixels; i++) {
            const int column = x + i;
            const bool is_own = (column > left || column == 0) && column < shape.width &&
                                (column < left + strip_width - 1 || column == shape.width - 1);
            if (is_own && channel < shape.channels)
                store_value(own, own.out,
                            ((image * shape.height + y - 1) * shape.width + column) * shape.channels +
                                channel,
                            clamped(own.steps, values[0][i]), p.flags + image);
        }
    }
}

#endif

template <int Planes>
__global__ __launch_bounds__(thread_count, 2) void output_3x3(const GRID_CONSTANT Problem p) {
#if __CUDA_ARCH__ >= 800
    extern __shared__ uint4 weights[];
    stage_weights<Planes>(p, weights);
    for (unsigned item = blockIdx.x * warp_count + threadIdx.x / warp_size; item < p.item_count;
         item += gridDim.x * warp_count) {
        const unsigned band = item / p.strips_x;
        make_strip<Planes>(p, weights, band / p.strips_y, band % p.strips_y * strip_rows,
                           item % p.strips_x * (strip_width - 2));
    }
#endif
}

// A thread makes one pixel, from its own block and from the borders of up to three more.
__global__ void output_sums(const GRID_CONSTANT fg_tensor_call call, int count, uint8_t *flags) {
    constexpr int height = FG_OUTPUT_BLOCK_HEIGHT, width = FG_OUTPUT_BLOCK_WIDTH;
    const fg_epilogue_call &own = call.epilogue;
    const fg_shape shape = own.shape;
    const unsigned line = item_index() / shape.width, x = item_index() % shape.width, y = line % shape.height,
                   image = line / shape.height;
    if (image >= count)
        return;
    const int blocks_x = FG_CEIL_DIV(shape.width, width), block_size = FG_OUTPUT_BLOCK_PIXELS;
    // The steps to the same pixel in the border of the nearest other block; 0 if no block has it there.
    const int along_x = x % width == 0 && x > 0                         ? width - block_size
                        : x % width == width - 1 && x + 1 < shape.width ? block_size - width
                                                                        : 0;
    const int below = blocks_x * block_size - height * (width + 2);
    const int along_y = y % height == 0 && y > 0                           ? -below
                        : y % height == height - 1 && y + 1 < shape.height ? below
                                                                           : 0;
    float values[1][FG_OUTPUT_MAX_CHANNELS] = {};
    for (int part = 0; part < call.output_parts; part++) {
        const float4 *from = static_cast<const float4 *>(call.in.data) +
                             fg_output_block(shape, part * count + image, y, x) * block_size +
                             (y % height + 1) * (width + 2) + x % width + 1;
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            const float4 share = (i % 2 == 0 || along_x) && (i < 2 || along_y)
                                     ? __ldg(from + i % 2 * along_x + i / 2 * along_y)
                                     : float4{};
            values[0][0] += share.x, values[0][1] += share.y, values[0][2] += share.z,
                values[0][3] += share.w;
        }
    }
    UNROLLED_FOR (int c = 0; c < FG_OUTPUT_MAX_CHANNELS; c++)
        values[0][c] = fmaf(values[0][c], call.packed.multipliers[c], call.packed.biases[c]);
    activate(own.steps.activation, values, shape.channels);
    UNROLLED_FOR (int c = 0; c < FG_OUTPUT_MAX_CHANNELS; c++)
        if (c < shape.channels)
            store_value(own, own.out, item_index() * shape.channels + c, clamped(own.steps, values[0][c]),
                        flags + image);
}

} // namespace

cudaError_t fg_cuda_output_sums(const fg_tensor_call *call, fg_launch launch) {
    return launch_kernel(output_sums, item_blocks(launch.count * fg_shape_pixels(call->conv.out)),
                         item_threads, 0, launch.stream, *call, launch.count, launch.flags);
}

cudaError_t fg_cuda_output_3x3(const fg_tensor_call *call, fg_launch launch) {
    const fg_shape shape = call->conv.out;
    Problem p = {*call,
                 launch.flags,
                 call->packed.pitch / step_channels,
                 FG_MAX(FG_CEIL_DIV(shape.width - 2, strip_width - 2), 1),
                 FG_CEIL_DIV(shape.height, strip_rows),
                 0};
    p.item_count = launch.count * p.strips_y * p.strips_x;
    const int planes = call->in.format == FG_SCHEME_HALF ? 1 : 2;
    auto kernel = planes == 1 ? output_3x3<1> : output_3x3<2>;
    CUDA_TRY(prepare_kernels(max_shared_bytes, kernel));
    return launch_kernel(kernel, FG_MIN(FG_CEIL_DIV(p.item_count, warp_count), 2 * launch.multiprocessors),
                         thread_count, planes * p.steps * step_vectors * sizeof(uint4), launch.stream, p);
}
