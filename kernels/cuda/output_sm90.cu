// The output convolution (output_conv.cuh) on Hopper: wgmma, TMA and one persistent block per multiprocessor.
//
// Tiles   A block walks down a strip of 8 images at once. The rows of all such walks form one sequence, of
//         which each block takes an equal part.
// Layout  A slab is [34 pixels][8 images][64 channels] of one input row and plane, so a shift by a pixel
//         skips one swizzled group of eight. All the weights stay in shared memory as
//         [channel block][plane][shift][row].
// Warps   Warpgroups 0 to 3 take 8 pixels each: M = 64, N = 40. One more warp loads. TMA completes a slab's
//         `full` barrier, and each consumer warp arrives at its `empty` barrier.
// Output  Each warpgroup stages its part of two output rows as [row][image][values], in one of two buffers,
//         and its first thread stores them by TMA. That happens while the products of the next row run.

#include "cuda/output_conv.cuh"
#include "cuda/sm90.cuh"

namespace {

constexpr int images = 8, consumer_pixels = 8, consumer_count = strip_pixels / consumer_pixels;
constexpr int thread_count = consumer_count * warpgroup_size + warp_size;
constexpr int weight_rows = 8 * FG_OUTPUT_MAX_KERNEL, lead_in = (FG_OUTPUT_MAX_KERNEL - 1) / 2;
constexpr int sum_count = weight_rows / 2, finished_count = 8;

constexpr int pixel_bytes = images * column_bytes, slab_bytes = slab_pixels * pixel_bytes;
constexpr int tap_bytes = weight_rows * column_bytes, weights_bytes = FG_OUTPUT_SHIFTS * tap_bytes;
constexpr int staged_row_bytes = images * 2 * consumer_pixels * FG_OUTPUT_MAX_CHANNELS * sizeof(float);
constexpr int buffer_bytes = 2 * staged_row_bytes, staging_bytes = consumer_count * 2 * buffer_bytes;

// Shared memory: the staging buffers, the weights and the slab ring.
constexpr int slab_stages(int weight_sets) {
    return (barriers_offset - staging_bytes - weight_sets * weights_bytes) / slab_bytes;
}
static_assert(slab_stages(2 * FG_OUTPUT_SM90_MAX_PITCH / FG_TILE_CHANNELS) >= 2);

struct Problem {
    CUtensorMap in, weights, out;
    fg_tensor_call call;
    Walks walks;
    int64_t row_count; // of all walks
    int channel_blocks, slab_stages;
};

// Calls visit(first image, first input column, y, whether to write) for each row of this block's part, and
// restart() wherever a walk begins.
template <typename Restart, typename Visit>
__device__ void for_each_row(const Problem &p, Restart restart, Visit visit) {
    const int rows = p.walks.end - p.walks.first;
    int64_t at = p.row_count * blockIdx.x / gridDim.x;
    int left = static_cast<int>(p.row_count * (blockIdx.x + 1) / gridDim.x - at);
    for (int walk = at / rows, begin = p.walks.first + at % rows; left > 0; walk++, begin = p.walks.first) {
        const int end = min(begin + left, p.walks.end);
        const int image = walk / p.walks.strips * images, x = walk % p.walks.strips * strip_pixels;
        restart();
        for (int y = min(max(begin - lead_in, 0), begin); y < end; y++)
            visit(image, x, y, y >= begin);
        left -= end - begin;
    }
}

// The channel blocks to read in row y. Each has a slab per plane, the corrections first.
__device__ int blocks_in_row(const Problem &p, int y) {
    return y >= 0 && y < p.call.conv.in.height ? p.channel_blocks : 0;
}

template <int Planes>
__device__ void produce(const Problem &p, Ring weights, Ring slabs) {
    for (int block = 0; block < p.channel_blocks; block++)
        for (int plane = 0; plane < Planes; plane++)
            weights.fill(p.weights, block * FG_TILE_CHANNELS, 0, 0, plane, 0);
    ptx::wait_for_earlier_kernel();
    const int offset = fg_axis_lowest_offset(fg_axis_x(&p.call.conv));
    for_each_row(
        p, [] {},
        [&](int image, int x, int y, bool) {
            for (int block = 0; block < blocks_in_row(p, y); block++)
                for (int plane = Planes - 1; plane >= 0; plane--)
                    slabs.fill(p.in, block * FG_TILE_CHANNELS, image, x + offset, y, plane);
        });
}

// Steps is 2 where the whole input has only 32 channels.
template <int Steps>
__device__ void multiply(float (&sums)[sum_count], uint32_t pixels, uint32_t weights) {
    const uint64_t a = ptx::wgmma_operand(pixels), b = ptx::wgmma_operand(weights);
#pragma unroll
    for (int shift = 0; shift < FG_OUTPUT_SHIFTS; shift++)
#pragma unroll
        for (int k = 0; k < Steps * step_bytes; k += step_bytes)
            ptx::wgmma(sums, a + (shift * pixel_bytes + k) / 16, b + (shift * tap_bytes + k) / 16, true);
}

// Sums 4 ky + 2 i and the next are two neighbouring values over pixel 2 warp + i of image lane / 4.
struct Writer {
    const Problem &p;
    const int consumer;
    uint8_t *const buffers;
    const OutputEpilogue epilogue{p.call};
    const int pixel_values = 2 * p.call.conv.out.channels;
    const int first =
        (threadIdx.x % warp_size / 4 * consumer_pixels + threadIdx.x / warp_size % warpgroup_warps * 2) *
            pixel_values +
        epilogue.n;
    unsigned turn = 0;

    // The rows that wait to be written.
    bool waiting = false;
    int image = 0, x = 0, y = 0;
    float values[finished_count] = {};

    __device__ void take(const float (&sums)[sum_count], int first_image, int strip, int row) {
        epilogue.scale(sums, values);
        waiting = true;
        image = first_image;
        x = strip + consumer * consumer_pixels;
        y = row;
    }

    template <typename Pair, typename Convert>
    __device__ void stage(uint8_t *buffer, Convert convert) const {
#pragma unroll
        for (int i = 0; i < finished_count / 2; i++)
            reinterpret_cast<Pair *>(buffer +
                                     i / 2 * staged_row_bytes)[(first + i % 2 * pixel_values) / 2] = {
                convert(values[2 * i]), convert(values[2 * i + 1])};
    }

    // Before the barrier the leader sees the previous rows leave, which frees their buffer for the next.
    __device__ void write() {
        if (!waiting)
            return;
        waiting = false;
        const fg_conv &conv = p.call.conv;
        const bool leader = threadIdx.x % warpgroup_size == 0;
        uint8_t *buffer = buffers + turn++ % 2 * buffer_bytes;
        epilogue.activate(values);
        if (epilogue.n < pixel_values && p.call.epilogue.out.format == FG_FORMAT_FLOAT)
            stage<float2>(buffer, [](float value) { return value; });
        else if (epilogue.n < pixel_values)
            stage<uchar2>(buffer, [&](float value) { return fg_quantize(p.call.epilogue.quantizer, value); });
        ptx::fence_async();
        if (leader)
            ptx::tma_wait_read<0>();
        ptx::warpgroup_sync(1 + consumer);
        if (leader && 2 * x < conv.out.width)
            for (int ky = 0, out_y = 2 * y - conv.y.pad; ky < 2; ky++, out_y++)
                if (out_y >= 0 && out_y < conv.out.height)
                    ptx::tma_store(ptx::shared_address(buffer) + ky * staged_row_bytes, p.out,
                                   x * pixel_values, image, out_y, 0, 0);
    }
};

template <int Planes, int Steps>
__device__ void multiply_block(float (&sums)[sum_count], Ring &slabs, uint32_t weights, Writer &writer) {
    uint32_t empty[Planes];
    ptx::wgmma_pin(sums);
#pragma unroll
    for (int plane = Planes - 1; plane >= 0; plane--, slabs.advance()) {
        slabs.await();
        empty[plane] = slabs.empty();
        ptx::wgmma_fence();
#pragma unroll
        for (int weight_plane = Planes - 1 - plane; weight_plane >= 0; weight_plane--)
            multiply<Steps>(sums, slabs.slot() + writer.consumer * consumer_pixels * pixel_bytes,
                            weights + weight_plane * weights_bytes);
        ptx::wgmma_commit();
    }
    if constexpr (Planes > 1) {
        ptx::wgmma_wait<1>();
        arrive_for_warp(empty[1]);
    }
    writer.write();
    ptx::wgmma_wait<0>();
    ptx::wgmma_pin(sums);
    arrive_for_warp(empty[0]);
}

template <int Planes, int Steps>
__global__ __launch_bounds__(thread_count, 1) void output_sm90(const __grid_constant__ Problem p) {
    extern __shared__ __align__(swizzle_bytes) uint8_t memory[];
    const uint32_t shared = ptx::shared_address(memory);
    const int consumer = warp_index() / warpgroup_warps, weight_sets = p.channel_blocks * Planes;
    Ring weights = ring_at(shared, 0, staging_bytes, weights_bytes, weight_sets);
    Ring slabs = ring_at(shared, 1, staging_bytes + weight_sets * weights_bytes, slab_bytes, p.slab_stages);
    if (threadIdx.x == 0) {
        weights.init(1, 1);
        slabs.init(1, consumer_count * warpgroup_warps);
        ptx::fence_async();
    }
    __syncthreads();
    ptx::let_next_kernel_start();
    if (consumer == consumer_count) {
        if (threadIdx.x % warp_size == 0)
            produce<Planes>(p, weights, slabs);
        return;
    }

    for (; weights.lap == 0; weights.advance())
        weights.await();
    Writer writer = {p, consumer, memory + consumer * 2 * buffer_bytes};
    float sums[sum_count];
    for_each_row(
        p, [&] { roll<sum_count, sum_count>(sums); },
        [&](int image, int x, int y, bool finishes) {
#pragma unroll 1
            for (int block = 0; block < blocks_in_row(p, y); block++)
                multiply_block<Planes, Steps>(sums, slabs, weights.slots + block * Planes * weights_bytes,
                                              writer);
            writer.write();
            if (finishes)
                writer.take(sums, image, x, y);
            roll<finished_count, sum_count>(sums);
        });
    writer.write();
    ptx::tma_wait_written();
}

} // namespace

cudaError_t fg_cuda_prepare_output_sm90() {
    return prepare_kernels(shared_bytes, output_sm90<1, 2>, output_sm90<1, 4>, output_sm90<2, 2>,
                           output_sm90<2, 4>);
}

cudaError_t fg_cuda_output_sm90(const fg_tensor_call *call, fg_launch launch) {
    const fg_shape &out = call->conv.out;
    Problem p = {};
    p.call = *call;
    p.walks = Walks::of(call->conv);
    p.row_count = static_cast<int64_t>(FG_CEIL_DIV(launch.count, images)) * p.walks.strips *
                  (p.walks.end - p.walks.first);
    p.channel_blocks = FG_CEIL_DIV(call->packed.pitch, FG_TILE_CHANNELS);
    const int planes = call->in.format == FG_SCHEME_SPLIT ? 2 : 1;
    p.slab_stages = slab_stages(p.channel_blocks * planes);

    const int row_size = out.width * out.channels;
    CUDA_TRY(encode_planes(p.in, call->in, call->conv.in, launch.count, 0, 1, images, slab_pixels));
    CUDA_TRY(encode_weights(p.weights, call->packed, weight_rows, FG_OUTPUT_SHIFTS));
    CUDA_TRY(encode_map(p.out, call->epilogue.out.data,
                        (call->epilogue.out.format == FG_FORMAT_FLOAT ? sizeof(float) : 1),
                        {{row_size, 1, 2 * consumer_pixels * out.channels},
                         {launch.count, fg_shape_size(out), images},
                         {out.height, static_cast<size_t>(row_size)},
                         {},
                         {}}));
    auto kernel = call->packed.pitch < FG_TILE_CHANNELS
                      ? (planes == 2 ? output_sm90<2, 2> : output_sm90<1, 2>)
                      : (planes == 2 ? output_sm90<2, 4> : output_sm90<1, 4>);
    return launch_kernel<Start::early>(kernel, FG_MIN(p.row_count, launch.multiprocessors), thread_count,
                                       shared_bytes, launch.stream, p);
}
