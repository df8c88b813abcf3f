// Convolutions and transposed convolutions of one group on the tensor cores of sm_80 and later, with
// mma.sync.
//
// GEMM    columns.h's, in steps of 32 input channels of one tap.
// Tiles   Each of four warps holds 64 rows x 64 columns, or x 32 for the narrowest blocks. A tile is
//         therefore 128 rows for a block of 128 columns, and 256 rows for the others. On small maps its rows
//         are one position of many images, so that the taps outside the map can be skipped; that changes no
//         sum.
// Stages  Filled by cp.async, padding as zeros: the rows in mma.cuh's layout, then the weights as they are
//         packed.
// Passes  A scheme sums its corrections first and the high parts last, as the tensor cores truncate.
// Warps   All alike. Each loads the operands of the next half step while it multiplies this one, and one
//         block-wide barrier a step both publishes the stage that arrived and frees the last.

#include "cuda/mma.cuh"
#include "cuda/vectors.cuh"

namespace {

constexpr int thread_count = 128, warp_rows = 64, m_tiles = warp_rows / 16, stage_count = 4;
constexpr int copy_rows = thread_count / row_chunks; // that the threads copy at once
constexpr int max_skipping_pixels = 32 * 32;

__host__ __device__ constexpr int tile_rows(int columns) {
    return columns > FG_MMA_WARP_COLUMNS ? 2 * warp_rows : 4 * warp_rows;
}

__host__ __device__ constexpr int stage_bytes(int columns) {
    return (tile_rows(columns) + columns) * row_bytes;
}

static_assert(stage_count * stage_bytes(64) <= 99 << 10 && stage_count * stage_bytes(128) <= 99 << 10,
              "sm_86 and sm_89 have 99 KB");

struct Problem {
    fg_tensor_call call;
    uint8_t *flags;
    int count;
    int height, width; // of the largest phase
    bool across_images;
};

template <int Rows>
__device__ fg_position position_of(const Problem &p, unsigned tile, unsigned row) {
    const unsigned pixels = p.height * p.width, index = tile * Rows + row;
    const unsigned pixel = p.across_images ? tile % pixels : index % pixels;
    const int image = p.across_images ? tile / pixels * Rows + row : index / pixels;
    return {image < p.count ? image : -1, static_cast<int>(pixel / p.width),
            static_cast<int>(pixel % p.width)};
}

// The taps `first` to `end` - 1 of a run.
struct TapRange {
    int first, end;

    __device__ TapRange(const fg_tap_run &run, bool skips, int position, int size)
        : first(0), end(run.count) {
        while (skips && first + 1 < end && position + run.first + first * run.step < 0)
            first++;
        while (skips && first + 1 < end && position + run.first + (end - 1) * run.step >= size)
            end--;
    }
};

// Copies one step after another into the stages: by pass, then by tap, then by channels.
template <int Columns>
struct Loader {
    static constexpr int rows = tile_rows(Columns), own_rows = rows / copy_rows;
    const Problem &p;
    const fg_column_block block;
    const fg_position *positions; // of the tile's rows in the input, before a tap's offset
    const fg_tap_run y, x;
    const TapRange taps_y, taps_x;
    int pass, tap_y, tap_x, channel = 0;
    int sources[own_rows]; // in elements; negative for padding
    const uint16_t *in, *weights;

    __device__ Loader(const Problem &p, fg_column_block block, const fg_position *positions)
        : p(p), block(block), positions(positions), y(p.call.packed.columns.y[block.run_y]),
          x(p.call.packed.columns.x[block.run_x]),
          taps_y(y, p.across_images, positions->y, p.call.conv.in.height),
          taps_x(x, p.across_images, positions->x, p.call.conv.in.width), pass(p.call.in.format),
          tap_y(taps_y.first), tap_x(taps_x.first) {
        start_tap();
    }

    __device__ int step_count() const {
        return (pass + 1) * (taps_y.end - taps_y.first) * (taps_x.end - taps_x.first) *
               (p.call.packed.columns.depth / row_channels);
    }

    __device__ __forceinline__ void start_tap() {
        const fg_columns &columns = p.call.packed.columns;
        const fg_shape shape = p.call.conv.in;
        const int first_channel = threadIdx.x % row_chunks * chunk_channels, pitch = fg_pitch(shape.channels);
        UNROLLED_FOR (int i = 0; i < own_rows; i++) {
            const fg_position at = positions[i * copy_rows + threadIdx.x / row_chunks];
            const unsigned in_y = at.y + y.first + tap_y * y.step, in_x = at.x + x.first + tap_x * x.step;
            const bool inside =
                at.image >= 0 && in_y < shape.height && in_x < shape.width && first_channel < pitch;
            sources[i] = inside ? static_cast<int>((at.image * shape.height + in_y) * shape.width + in_x) *
                                          p.call.in.pitch +
                                      first_channel
                                : -1;
        }
        in = static_cast<const uint16_t *>(p.call.in.data) +
             fg_input_plane(p.call.in.format, pass) * p.call.in.plane_size;
        weights = p.call.packed.weights + fg_weight_plane(pass) * columns.plane_size + block.weights +
                  (tap_y * x.count + tap_x) * columns.depth * Columns + threadIdx.x * chunk_channels;
    }

    // Past the last step it copies nothing, but still commits, so that the counts of groups stay the same.
    __device__ __forceinline__ void fetch(uint32_t stage) {
        if (pass >= 0) {
            const uint32_t to = stage + chunk_offset(threadIdx.x / row_chunks, threadIdx.x % row_chunks);
            UNROLLED_FOR (int i = 0; i < own_rows; i++)
                ptx::copy_16(to + i * copy_rows * row_bytes, in + max(sources[i], 0), sources[i] >= 0);
            UNROLLED_FOR (int i = 0; i < Columns / copy_rows; i++)
                ptx::copy_16(stage + rows * row_bytes + (i * thread_count + threadIdx.x) * 16,
                             weights + i * thread_count * chunk_channels, true);
        }
        ptx::copy_commit();
    }

    __device__ __forceinline__ void advance() {
        in += row_channels;
        weights += row_channels * Columns;
        channel += row_channels;
        if (channel < p.call.packed.columns.depth)
            return;
        channel = 0;
        if (++tap_x == taps_x.end) {
            tap_x = taps_x.first;
            if (++tap_y == taps_y.end) {
                tap_y = taps_y.first;
                pass--;
            }
        }
        start_tap();
    }
};

// A warp's operands for 16 input channels.
template <int Columns, int WarpColumns>
struct Fragments {
    uint32_t a[m_tiles][4], b[WarpColumns / 16][4];

    __device__ __forceinline__ void load(uint32_t stage, int half, int first_row, int first_column) {
        const int lane = threadIdx.x % warp_size;
        UNROLLED_FOR (int m = 0; m < m_tiles; m++)
            load_rows(a[m], stage, first_row + 16 * m, half);
        UNROLLED_FOR (int n = 0; n < WarpColumns / 16; n++)
            ptx::load_matrices(b[n], stage + tile_rows(Columns) * row_bytes +
                                         ((2 * half + lane / 8 % 2) * Columns + first_column + 16 * n +
                                          lane / 16 * 8 + lane % 8) *
                                             16);
    }

    __device__ __forceinline__ void multiply(float (&sums)[m_tiles][WarpColumns / 2]) const {
        UNROLLED_FOR (int m = 0; m < m_tiles; m++)
            UNROLLED_FOR (int i = 0; i < WarpColumns / 8; i++) {
                const int n = m % 2 ? WarpColumns / 8 - 1 - i
                                    : i; // back and forth, so that an operand is used twice in a row
                ptx::mma(reinterpret_cast<float(&)[4]>(sums[m][4 * n]), a[m], b[n / 2][n % 2 * 2],
                         b[n / 2][n % 2 * 2 + 1]);
            }
    }
};

// finish_sums where a warp's first 32 columns are values, and its others their gates.
template <typename RowAt>
__device__ __forceinline__ void finish_gated(const Problem &p, int first_column, const float (&first)[32],
                                             const float (&second)[32], RowAt row_at) {
    const fg_epilogue_call &own = p.call.epilogue;
    const fg_columns &columns = p.call.packed.columns;
    const int column = first_column + threadIdx.x % 4 * group_channels;
    if (column >= columns.pitch)
        return;
    Epilogue epilogue(own, p.flags);
    UNROLLED_FOR (int site = 0; site < site_count; site++) {
        const fg_position row = row_at(site);
        epilogue.set_site(site, row.image, row.y, row.x);
    }
    Groups halves[2];
    UNROLLED_FOR (int half = 0; half < 2; half++)
        epilogue.with_rows<2>(FG_ROW_MULTIPLY, fg_gated_channel(&columns, column + 32 * half),
                              [&](int site, const Group(&rows)[2]) {
                                  UNROLLED_FOR (int c = 0; c < group_channels; c++)
                                      halves[half][site][c] =
                                          fmaf(sum_at(first, second, half, site, c), rows[0][c], rows[1][c]);
                              });
    if (own.steps.activation.kind == FG_FUNCTION_SILU)
        apply(halves[1], [](float x) { return silu(x); });
    else
        apply(halves[1], Gelu(own.steps.activation.kind));
    const int channel = fg_gated_channel(&columns, column) - columns.first_value;
    epilogue.with_rows<1>(FG_ROW_FUSED_MULTIPLY, channel, [&](int site, const Group(&rows)[1]) {
        UNROLLED_FOR (int c = 0; c < group_channels; c++)
            halves[0][site][c] *= halves[1][site][c] * rows[0][c];
        const int pixel = epilogue.pixels[site];
        Peak peak;
        store_vector(own.fused_out, pixel * pixel_stride(own.fused_out, columns.pitch / 2) + channel,
                     pixel >= 0, halves[0][site], peak);
        if (pixel >= 0 && peak.exceeds(own.fused_out.format))
            p.flags[epilogue.images[site]] = 1;
    });
}

template <int Columns, bool IsGated = false>
__global__ __launch_bounds__(thread_count, 2) void conv_mma(const GRID_CONSTANT Problem p) {
#if __CUDA_ARCH__ >= 800
    constexpr int rows = tile_rows(Columns), warp_columns = FG_MIN(Columns, FG_MMA_WARP_COLUMNS),
                  bytes = stage_bytes(Columns);
    extern __shared__ __align__(128) uint8_t memory[];
    __shared__ fg_position positions[rows];
    const uint32_t shared = ptx::shared_address(memory);
    const fg_columns &columns = p.call.packed.columns;
    const int step_y = fg_axis_y(&p.call.conv).step, step_x = fg_axis_x(&p.call.conv).step;
    const unsigned tile = blockIdx.x / columns.block_count;
    for (int row = threadIdx.x; row < rows; row += thread_count) {
        const fg_position at = position_of<rows>(p, tile, row);
        positions[row] = {at.image, at.y * step_y, at.x * step_x};
    }
    __syncthreads();

    const fg_column_block block = fg_column_block_at(&columns, blockIdx.x % columns.block_count);
    Loader<Columns> loader(p, block, positions);
    const int steps = loader.step_count(), warp = threadIdx.x / warp_size;
    const int first_row = warp / (Columns / warp_columns) * warp_rows,
              first_column = warp % (Columns / warp_columns) * warp_columns;
#pragma unroll 1
    for (int stage = 0; stage < stage_count - 1; stage++) {
        loader.fetch(shared + stage * bytes);
        loader.advance();
    }
    float sums[m_tiles][warp_columns / 2] = {};
    Fragments<Columns, warp_columns> early, late;
    ptx::copy_wait<stage_count - 2>();
    __syncthreads();
    early.load(shared, 0, first_row, first_column);
    uint32_t stage = shared, free_stage = shared + (stage_count - 1) * bytes;
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        late.load(stage, 1, first_row, first_column);
        loader.fetch(free_stage);
        early.multiply(sums);
        free_stage = stage;
        stage = stage + bytes == shared + stage_count * bytes ? shared : stage + bytes;
        ptx::copy_wait<stage_count - 2>();
        __syncthreads();
        early.load(stage, 0, first_row, first_column);
        late.multiply(sums);
        loader.advance();
    }

    // The second half of the rows moves to the front, so that the epilogue's code stands once.
#pragma unroll 1
    for (int half = 0; half < 2; half++) {
        auto row_at = [&](int site) {
            const fg_position at = positions[first_row + 32 * half + 8 * site + threadIdx.x % warp_size / 4];
            return step_y * step_x == 1 ? at : fg_position{at.image, at.y / step_y, at.x / step_x};
        };
        if constexpr (IsGated)
            finish_gated(p, block.part * Columns + first_column, sums[0], sums[1], row_at);
        else
            finish_sums<warp_columns>(p.call, block, first_column, sums[0], sums[1], p.count, p.flags,
                                      row_at);
        UNROLLED_FOR (int i = 0; i < warp_columns / 2; i++)
            sums[0][i] = sums[2][i], sums[1][i] = sums[3][i];
    }
#endif
}

} // namespace

cudaError_t fg_cuda_prepare_conv_mma(bool *usable) {
    cudaFuncAttributes attributes;
    CUDA_TRY(cudaFuncGetAttributes(&attributes, conv_mma<32>));
    *usable = attributes.ptxVersion >= 80;
    return *usable ? prepare_kernels(stage_count * stage_bytes(64), conv_mma<32>, conv_mma<64>, conv_mma<128>,
                                     conv_mma<128, true>)
                   : cudaSuccess;
}

cudaError_t fg_cuda_conv_mma(const fg_tensor_call *call, fg_launch launch) {
    const fg_columns &columns = call->packed.columns;
    const int rows = tile_rows(columns.width);
    Problem p = {*call,
                 launch.flags,
                 launch.count,
                 fg_phase_size(fg_axis_y(&call->conv), 0),
                 fg_phase_size(fg_axis_x(&call->conv), 0),
                 false};
    const unsigned pixels = p.height * p.width;
    p.across_images = pixels <= max_skipping_pixels && columns.taps_x > 1 &&
                      FG_ROUND_UP(launch.count, rows) - launch.count <= launch.count / 16;
    const unsigned tiles =
        p.across_images ? FG_CEIL_DIV(launch.count, rows) * pixels : FG_CEIL_DIV(launch.count * pixels, rows);
    auto kernel = columns.is_gated      ? conv_mma<128, true>
                  : columns.width == 32 ? conv_mma<32>
                  : columns.width == 64 ? conv_mma<64>
                                        : conv_mma<128>;
    return launch_kernel(kernel, tiles * columns.block_count, thread_count,
                         stage_count * stage_bytes(columns.width), launch.stream, p);
}
