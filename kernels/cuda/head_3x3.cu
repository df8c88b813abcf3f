// A last 3x3 convolution to at most four channels, on the tensor cores of sm_80 and later.
//
// GEMM    Each pixel of the input is multiplied once, by 40 columns: the nine taps of each channel. The
//         products are then added to the neighbours that they belong to, so the kernel runs at the memory's
//         speed.
// Warps   Independent. Each walks down a strip that is 32 pixels wide, reading the input straight into
//         registers. A lane has four neighbouring pixels, and all taps of channel lane % 4. Strips overlap by
//         two pixels.
// Shared  Only the weights, in the order in which the lanes hold them: [plane][step][tile][lane].

#include "cuda/epilogue.cuh"
#include "cuda/mma.cuh"

namespace {

constexpr int thread_count = 256, warp_count = thread_count / warp_size;
constexpr int strip_width = 32, strip_rows = 32, own_pixels = 4, tap_count = 9, tap_tiles = 5;
constexpr int step_channels = row_channels, step_vectors = tap_tiles * warp_size;
constexpr int max_shared_bytes = 2 * FG_HEAD_3X3_MAX_PITCH / step_channels * step_vectors * sizeof(uint4);

static_assert(max_shared_bytes <= 99 << 10, "sm_86 and sm_89 have 99 KB");

struct Problem {
    fg_tensor_call call;
    uint8_t *flags;
    int steps, strips_x, strips_y, item_count;
};

#if __CUDA_ARCH__ >= 800

// Column n of a tile is channel n / 2, and the tile's first or second tap.
template <int Planes>
__device__ void stage_weights(const Problem &p, uint4 *weights) {
    const fg_packed &packed = p.call.packed;
    for (int i = threadIdx.x; i < Planes * p.steps * step_vectors; i += thread_count) {
        const int lane = i % warp_size, tap = i % step_vectors / warp_size * 2 + lane / 4 % 2;
        const int plane = i / step_vectors / p.steps,
                  channel = i / step_vectors % p.steps * step_channels + lane % 4 * group_channels;
        const uint16_t *from = packed.weights + plane * FG_SCHEME_SPLIT * fg_packed_plane_size(&packed) +
                               (tap * packed.rows + lane / 8) * packed.pitch + channel;
        weights[i] = tap < tap_count ? *reinterpret_cast<const uint4 *>(from) : uint4{};
    }
    __syncthreads();
}

// Both operands have their 32 channels in the same order, which is that of the lanes' 16 bytes.
__device__ __forceinline__ void multiply(const uint4 (&pixels)[own_pixels], const uint4 &weights,
                                         float (&sums)[2][4]) {
    UNROLLED_FOR (int m = 0; m < 2; m++) {
        const uint4 &first = pixels[2 * m], &second = pixels[2 * m + 1];
        ptx::mma(sums[m], {first.x, second.x, first.y, second.y}, weights.x, weights.y);
        ptx::mma(sums[m], {first.z, second.z, first.w, second.w}, weights.z, weights.w);
    }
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
        float sums[tap_tiles][2][4] = {};
#pragma unroll 1
        for (int step = 0; step < p.steps && y < shape.height; step++) {
            uint4 pixels[Planes][own_pixels];
            UNROLLED_FOR (int i = 0; i < Planes * own_pixels; i++)
                pixels[i / own_pixels][i % own_pixels] = next[i / own_pixels][i % own_pixels];
            load(y + (step + 1 == p.steps), step + 1 == p.steps ? 0 : step + 1);
            UNROLLED_FOR (int tile = 0; tile < tap_tiles; tile++) {
                const uint4 *high = weights + step * step_vectors + tile * warp_size + lane;
                if (Planes > 1) {
                    multiply(pixels[Planes - 1], *high, sums[tile]);
                    multiply(pixels[0], high[p.steps * step_vectors], sums[tile]);
                }
                multiply(pixels[0], *high, sums[tile]);
            }
        }
        float rows[3][own_pixels];
        UNROLLED_FOR (int ky = 0; ky < 3; ky++) {
            auto product = [&](int kx, int i) {
                return sums[(3 * ky + kx) / 2][i / 2][i % 2 * 2 + (3 * ky + kx) % 2];
            };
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
__global__ __launch_bounds__(thread_count, 2) void head_3x3(const GRID_CONSTANT Problem p) {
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

} // namespace

cudaError_t fg_cuda_head_3x3(const fg_tensor_call *call, fg_launch launch) {
    const fg_shape shape = call->conv.out;
    Problem p = {*call,
                 launch.flags,
                 call->packed.pitch / step_channels,
                 FG_MAX(FG_CEIL_DIV(shape.width - 2, strip_width - 2), 1),
                 FG_CEIL_DIV(shape.height, strip_rows),
                 0};
    p.item_count = launch.count * p.strips_y * p.strips_x;
    const int planes = call->in.format == FG_SCHEME_HALF ? 1 : 2;
    auto kernel = planes == 1 ? head_3x3<1> : head_3x3<2>;
    CUDA_TRY(prepare_kernels(max_shared_bytes, kernel));
    return launch_kernel(kernel, FG_MIN(FG_CEIL_DIV(p.item_count, warp_count), 2 * launch.multiprocessors),
                         thread_count, planes * p.steps * step_vectors * sizeof(uint4), launch.stream, p);
}
