// The head: a last stride-2 transposed convolution to at most four channels, with its activation and the
// conversion to pixels. It reads far more than it computes, so it streams its input once, with mma.sync.
//
// GEMM    M = 32 pixels of one input row, K = 3 neighbouring pixels x the input channels, and N = 8 per kernel
//         row: the channels of the two output pixels over each input pixel. Kernel row ky of input row y belongs
//         to output row 2 y + ky - pad, so the sums roll: after each input row the first two are finished, and
//         the others move up. Nothing is scattered or added in memory.
// Tiles   A warp walks down a strip of 32 columns in one band of rows of one image. Bands only add parallelism
//         for small batches; they do not change the order of any sum.
// Warps   Independent. Each fills its own ring by cp.async, a stage being 34 pixels x 32 channels of each plane
//         in mma.cuh's layout. The block shares one copy of the weights.

#include "cuda/launch.cuh"
#include "cuda/mma.cuh"
#include "cuda/phases.h"

namespace {

constexpr int warp_count = 4, thread_count = warp_count * warp_size, stage_count = 4;
constexpr int strip_pixels = 32, slab_pixels = strip_pixels + FG_HEAD_SHIFTS - 1;
constexpr int slab_bytes = slab_pixels * row_bytes;
constexpr int wanted_warps_per_multiprocessor = 16, least_band_rows = 8;

struct Problem {
    fg_tensor_call call;
    int count, strips, bands, band_rows;
    int first_row, end_row; // input rows, in or beyond the map, after which some output row is finished
};

__device__ __noinline__ float activate_slowly(fg_activation activation, float x) {
    return fg_activate(activation, x);
}

// tanh within 3e-7, from the hardware's exponential and reciprocal.
__device__ inline float activate(fg_activation activation, float x) {
    if (activation.kind == FG_ACTIVATION_TANH)
        return 1 - __fdividef(2, __expf(2 * x) + 1);
    return activate_slowly(activation, x);
}

__device__ inline void store_pixels(const fg_tensor_call &call, size_t index, float first, float second) {
    if (call.pixels.dtype == FG_DTYPE_FLOAT32)
        static_cast<float2 *>(call.images)[index / 2] = {first, second};
    else
        static_cast<uchar2 *>(call.images)[index / 2] = {fg_quantize(call.pixels.quantizer, first),
                                                         fg_quantize(call.pixels.quantizer, second)};
}

template <int Planes, int KernelRows>
__global__ __launch_bounds__(thread_count) void head_mma(Problem p) {
#if __CUDA_ARCH__ >= 800
    constexpr int m_tiles = strip_pixels / 16, tap_bytes = KernelRows * 8 * row_bytes;
    constexpr int stage_bytes = Planes * slab_bytes;
    extern __shared__ __align__(128) uint8_t memory[];
    const fg_layer &layer = p.call.layer;
    const fg_packed &packed = p.call.packed;
    const int warp = threadIdx.x / warp_size, lane = threadIdx.x % warp_size;
    const int channel_blocks = packed.pitch / row_channels;
    const uint32_t ring = ptx::shared_address(memory) + warp * stage_count * stage_bytes;
    const uint32_t weights = ptx::shared_address(memory) + warp_count * stage_count * stage_bytes;

    // Weights lie as [channel block][plane][shift][row].
    for (int tile = warp; tile < channel_blocks * Planes * FG_HEAD_SHIFTS; tile += warp_count) {
        int shift = tile % FG_HEAD_SHIFTS, plane = tile / FG_HEAD_SHIFTS % Planes;
        const uint16_t *from = packed.weights + plane * FG_SCHEME_SPLIT * fg_packed_plane_size(packed) +
                               shift * packed.rows * packed.pitch + tile / FG_HEAD_SHIFTS / Planes * row_channels;
        for (int row = lane / row_chunks; row < KernelRows * 8; row += warp_size / row_chunks)
            ptx::copy_16(weights + tile * tap_bytes + chunk_offset(row, lane % row_chunks),
                         from + row * packed.pitch + lane % row_chunks * chunk_channels, true);
    }
    ptx::copy_commit();

    const int task = blockIdx.x * warp_count + warp;
    const int image = task / p.strips / p.bands, strip = task % p.strips * strip_pixels;
    const int band = p.first_row + task / p.strips % p.bands * p.band_rows;
    const int band_end = image < p.count ? min(band + p.band_rows, p.end_row) : band;
    const int lead_in = (KernelRows - 1) / 2;

    const int slab_x = strip + fg_axis_lowest_offset(fg_axis_x(&layer)) + lane / row_chunks;
    const uint16_t *column = p.call.in.data + lane % row_chunks * chunk_channels +
                             static_cast<size_t>(image) * layer.in.height * layer.in.width * packed.pitch;
    int next_y = max(band - lead_in, 0), next_block = 0, fetched = 0;
    auto fetch = [&] {
        if (image < p.count && next_y < min(band_end, layer.in.height)) {
            uint32_t to =
                ring + fetched++ % stage_count * stage_bytes + chunk_offset(lane / row_chunks, lane % row_chunks);
#pragma unroll
            for (int i = 0; i < slab_pixels; i += warp_size / row_chunks) {
                int x = slab_x + i;
                bool real = x >= 0 && x < layer.in.width;
                int offset = (next_y * layer.in.width + (real ? x : 0)) * packed.pitch + next_block * row_channels;
                for (int plane = 0; plane < Planes && i + lane / row_chunks < slab_pixels; plane++)
                    ptx::copy_16(to + plane * slab_bytes + i * row_bytes,
                                 column + plane * p.call.in.plane_size + offset, real);
            }
            if (++next_block == channel_blocks) {
                next_block = 0;
                next_y++;
            }
        }
        ptx::copy_commit();
    };
#pragma unroll 1
    for (int i = 1; i < stage_count; i++)
        fetch();
    ptx::copy_wait<stage_count - 1>();
    __syncthreads();
    if (image >= p.count)
        return;

    const int channels = layer.out.channels, row_size = layer.out.width * channels, n = lane % 4 * 2;
    const float multipliers[2] = {packed.multipliers[n % channels], packed.multipliers[(n + 1) % channels]};
    const float biases[2] = {packed.biases[n % channels], packed.biases[(n + 1) % channels]};
    float sums[KernelRows][m_tiles][4] = {};

    for (int y = band - lead_in, used = 0; y < band_end; y++) {
        for (int block = 0; block < channel_blocks && y >= 0 && y < layer.in.height; block++) {
            ptx::copy_wait<stage_count - 2>();
            __syncwarp();
            fetch();
            const uint32_t slab = ring + used++ % stage_count * stage_bytes;
#pragma unroll
            for (int shift = 0; shift < FG_HEAD_SHIFTS; shift++) {
                uint32_t a[Planes][2 * m_tiles][4];
#pragma unroll
                for (int i = 0; i < Planes * 2 * m_tiles; i++)
                    load_rows(a[i / (2 * m_tiles)][i % (2 * m_tiles)], slab + i / (2 * m_tiles) * slab_bytes,
                              shift + i % m_tiles * 16, i / m_tiles % 2);
#pragma unroll
                for (int b_plane = 0; b_plane < Planes; b_plane++) {
                    uint32_t b[KernelRows][4];
                    uint32_t tap = weights + ((block * Planes + b_plane) * FG_HEAD_SHIFTS + shift) * tap_bytes;
#pragma unroll
                    for (int ky = 0; ky < KernelRows; ky++)
                        load_columns(b[ky], tap, 8 * ky);
#pragma unroll
                    for (int i = 0; i < (Planes - b_plane) * 2 * m_tiles; i++)
#pragma unroll
                        for (int ky = 0; ky < KernelRows; ky++)
                            ptx::mma(sums[ky][i % m_tiles], a[i / (2 * m_tiles)][i % (2 * m_tiles)],
                                     b[ky][i / m_tiles % 2 * 2], b[ky][i / m_tiles % 2 * 2 + 1]);
                }
            }
        }

#pragma unroll
        for (int ky = 0; ky < 2; ky++) {
            const int out_y = 2 * y + ky - layer.y.pad;
            if (y < band || out_y < 0 || out_y >= layer.out.height || n >= 2 * channels)
                continue;
            const size_t row = (static_cast<size_t>(image) * layer.out.height + out_y) * row_size;
#pragma unroll
            for (int i = 0; i < 2 * m_tiles; i++) {
                const int at = (strip + 8 * i + lane / 4) * 2 * channels + n;
                const float *sum = sums[ky][i / 2] + i % 2 * 2;
                float first = activate(layer.activation, fmaf(sum[0], multipliers[0], biases[0]));
                float second = activate(layer.activation, fmaf(sum[1], multipliers[1], biases[1]));
                if (at < row_size)
                    store_pixels(p.call, row + at, first, second);
            }
        }
#pragma unroll
        for (int ky = 0; ky < KernelRows; ky++)
#pragma unroll
            for (int i = 0; i < 4 * m_tiles; i++)
                sums[ky][i / 4][i % 4] = ky + 2 < KernelRows ? sums[(ky + 2) % KernelRows][i / 4][i % 4] : 0;
    }
#endif
}

constexpr int shared_bytes(int planes, int kernel_rows, int pitch) {
    return planes * (warp_count * stage_count * slab_bytes + FG_HEAD_SHIFTS * kernel_rows * 8 * pitch * 2);
}

} // namespace

cudaError_t fg_cuda_prepare_head_mma(int shared_limit) {
    return prepare_kernels(shared_limit, head_mma<1, 4>, head_mma<1, 5>, head_mma<2, 4>, head_mma<2, 5>);
}

int fg_cuda_head_shared_bytes(int pitch) {
    return shared_bytes(2, FG_HEAD_MAX_KERNEL, FG_MIN(pitch, 1 << 16));
}

cudaError_t fg_cuda_head_mma(const fg_tensor_call *call, fg_launch launch) {
    const fg_layer &layer = call->layer;
    Problem p = {};
    p.call = *call;
    p.count = launch.count;
    p.first_row = layer.y.pad >> 1;
    p.end_row = ((layer.out.height - 1 + layer.y.pad) >> 1) + 1;
    p.strips = FG_PARTS(layer.out.width, 2 * strip_pixels);
    int rows = p.end_row - p.first_row;
    int wanted_bands = FG_PARTS(call->multiprocessors * wanted_warps_per_multiprocessor, p.count * p.strips);
    p.band_rows = FG_MAX(FG_PARTS(rows, wanted_bands), least_band_rows);
    p.bands = FG_PARTS(rows, p.band_rows);

    int planes = call->in.scheme == FG_SCHEME_SPLIT ? 2 : 1, kernel_rows = FG_MAX(layer.y.kernel, 4);
    auto kernel = kernel_rows == 4 ? (planes == 2 ? head_mma<2, 4> : head_mma<1, 4>)
                                   : (planes == 2 ? head_mma<2, 5> : head_mma<1, 5>);
    return launch_kernel(kernel, FG_PARTS(p.count * p.strips * p.bands, warp_count), thread_count,
                         shared_bytes(planes, kernel_rows, call->packed.pitch), launch.stream, p);
}
