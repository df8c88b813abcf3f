// Convolutions and transposed convolutions of one group on the tensor cores of sm_80 and later, with
// mma.sync.
//
// GEMM    gather.cuh's, in steps of 32 input channels.
// Tiles   128 rows x 64 channels a block, 64 x 32 for each of its four warps. A stage holds the rows and the
//         weights of each plane in mma.cuh's layout; three stages are filled by cp.async, padding as zeros.
// Warps   All alike. One block-wide barrier a step both publishes the stage that arrived and frees the last.
// Sums    The split scheme's corrections have sums of their own, as the tensor cores truncate when they add.

#include "cuda/gather.cuh"
#include "cuda/launch.cuh"
#include "cuda/mma.cuh"
#include "cuda/rounding.cuh"

namespace {

constexpr int tile_rows = 128, tile_columns = 64;
constexpr int thread_count = 128, stage_count = 3;
constexpr int weights_offset = tile_rows * row_bytes, plane_bytes = weights_offset + tile_columns * row_bytes;

constexpr int shared_bytes(int planes) {
    return stage_count * planes * plane_bytes;
}

template <int Planes>
__global__ __launch_bounds__(thread_count, 2) void conv_mma(fg_tensor_call call, int count, uint8_t *flags) {
#if __CUDA_ARCH__ >= 800
    constexpr int warp_rows = tile_rows / 2, warp_columns = tile_columns / 2;
    constexpr int copy_rows = thread_count / row_chunks, m_tiles = warp_rows / 16, n_tiles = warp_columns / 8;
    extern __shared__ __align__(128) uint8_t memory[];
    __shared__ Row rows[tile_rows];
    const uint32_t shared = ptx::shared_address(memory);
    const fg_packed &packed = call.packed;
    const Gather g(call.layer, tile_rows, FG_CEIL_DIV(packed.rows, tile_columns));
    const int thread = threadIdx.x, warp = thread / warp_size, lane = thread % warp_size;
    const int first_column = g.column_block * tile_columns;
    rows[thread] = g.row(thread, count);
    __syncthreads();

    Cursor cursor(g);
    int sources[tile_rows / copy_rows];
    int fetched = 0;
    auto fetch = [&] {
        if (!cursor.done(g)) {
            const int chunk = thread % row_chunks, channel = cursor.channel + chunk * chunk_channels;
            const uint32_t to = shared + fetched++ % stage_count * Planes * plane_bytes +
                                chunk_offset(thread / row_chunks, chunk);
#pragma unroll
            for (int i = 0; i < tile_rows / copy_rows; i++) {
                if (cursor.channel == 0)
                    sources[i] = cursor.source(g, rows[i * copy_rows + thread / row_chunks]);
                const uint16_t *from = call.in.data + max(sources[i], 0) * packed.pitch + channel;
                for (int plane = 0; plane < Planes; plane++)
                    ptx::copy_16(to + plane * plane_bytes + i * copy_rows * row_bytes,
                                 from + plane * call.in.plane_size, sources[i] >= 0);
            }
#pragma unroll
            for (int i = 0; i < tile_columns / copy_rows; i++) {
                size_t row = min(first_column + i * copy_rows + thread / row_chunks, packed.rows - 1);
                const uint16_t *from =
                    packed.weights + (cursor.tap(g) * packed.rows + row) * packed.pitch + channel;
                for (int plane = 0; plane < Planes; plane++)
                    ptx::copy_16(to + plane * plane_bytes + weights_offset + i * copy_rows * row_bytes,
                                 from + plane * FG_SCHEME_SPLIT * fg_packed_plane_size(packed), true);
            }
            cursor.advance(g, row_channels, packed.pitch);
        }
        ptx::copy_commit();
    };

    const int warp_row = warp / 2 * warp_rows, warp_column = warp % 2 * warp_columns;
    float sums[Planes][m_tiles][n_tiles][4] = {};
#pragma unroll 1
    for (int i = 1; i < stage_count; i++)
        fetch();
    for (int step = 0; step < fetched; step++) {
        ptx::copy_wait<stage_count - 2>();
        __syncthreads();
        fetch();
        const uint32_t stage = shared + step % stage_count * Planes * plane_bytes;
        uint32_t b[Planes][n_tiles][4];
#pragma unroll
        for (int i = 0; i < Planes * n_tiles; i++)
            load_columns(b[i / n_tiles][i % n_tiles], stage + i / n_tiles * plane_bytes + weights_offset,
                         warp_column + i % n_tiles * 8);
#pragma unroll
        for (int i = 0; i < 2 * m_tiles; i++) {
            const int half = i / m_tiles, m = i % m_tiles;
#pragma unroll
            for (int a_plane = 0; a_plane < Planes; a_plane++) {
                uint32_t a[4];
                load_rows(a, stage + a_plane * plane_bytes, warp_row + 16 * m, half);
#pragma unroll
                for (int b_plane = 0; a_plane + b_plane < Planes; b_plane++)
#pragma unroll
                    for (int n = 0; n < n_tiles; n++)
                        ptx::mma(sums[a_plane + b_plane][m][n], a, b[b_plane][n][2 * half],
                                 b[b_plane][n][2 * half + 1]);
            }
        }
    }

    if (first_column + warp_column >= packed.rows)
        return;
#pragma unroll
    for (int i = 0; i < 2 * m_tiles; i++) {
        const Row row = rows[warp_row + 8 * i + lane / 4];
        if (row.image < 0)
            continue;
#pragma unroll
        for (int n = 0; n < n_tiles; n++) {
            const int channel = first_column + warp_column + 8 * n + lane % 4 * 2;
            auto value = [&](int c) {
                float sum = sums[0][i / 2][n][i % 2 * 2 + c];
                if constexpr (Planes > 1)
                    sum += sums[1][i / 2][n][i % 2 * 2 + c];
                return activate_slope(fmaf(sum, packed.multipliers[channel + c], packed.biases[channel + c]),
                                      call.slope);
            };
            store_pair(call.out, static_cast<size_t>(row.out_pixel) * packed.rows + channel, value(0),
                       value(1), flags + row.image);
        }
    }
#endif
}

} // namespace

cudaError_t fg_cuda_prepare_conv_mma(bool *usable) {
    cudaFuncAttributes attributes;
    CUDA_TRY(cudaFuncGetAttributes(&attributes, conv_mma<1>));
    *usable = attributes.ptxVersion >= 80;
    return *usable ? prepare_kernels(shared_bytes(2), conv_mma<1>, conv_mma<2>) : cudaSuccess;
}

cudaError_t fg_cuda_conv_mma(const fg_tensor_call *call, fg_launch launch) {
    int planes = call->in.scheme == FG_SCHEME_SPLIT ? 2 : 1;
    unsigned blocks = Gather::block_count(call->layer, launch.count, tile_rows,
                                          FG_CEIL_DIV(call->packed.rows, tile_columns));
    return launch_kernel(planes == 2 ? conv_mma<2> : conv_mma<1>, blocks, thread_count, shared_bytes(planes),
                         launch.stream, *call, launch.count, launch.flags);
}
