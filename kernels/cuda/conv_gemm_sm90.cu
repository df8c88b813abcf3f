// Convolutions as one plain GEMM on Hopper: a transformer's linear layers, and strided or small convolutions.
//
// GEMM     columns.h's. The rows are the output pixels of all images in sequence, so no tile is partly empty.
//          TMA's im2col mode gathers the input of each tap. A thread block multiplies 128 rows by one block
//          of up to 256 columns, and one stays on each multiprocessor.
// Warps    One thread of warpgroup 0 loads. The two other warpgroups take 64 rows each, and share the
// weights. Clusters Two thread blocks with different rows share them too. Each loads half of them, into both.
// Ring     A slot has 64 channels of one tap: the rows, swizzled, and the weights as they are packed. Its
//          `empty` barrier takes one arrival from each consuming warp of the cluster.
// Output   queued_epilogue.cuh finishes a tile while the tensor cores multiply the next.

#include <cstdlib>

#include "cuda/queued_epilogue.cuh"
#include "cuda/sm90.cuh"

namespace {

constexpr int consumers = 2, consumer_rows = 64, cluster_size = 2, tile_rows = consumers * consumer_rows;
constexpr int slot_channels = column_bytes / 2, rows_bytes = tile_rows * column_bytes;

static_assert(cluster_size * tile_rows == FG_GEMM_ITEM_ROWS, "the planner counts a cluster's rows");

struct Problem {
    CUtensorMap planes[2];
    fg_tensor_call call;
    OutputRows output;
    int item_count, tile_slots, pieces_per_slot;
    int lead, tiled, prefetches;
    Divisor by_blocks, by_width;
};

template <int Columns>
__device__ Ring ring_of(uint32_t shared) {
    constexpr int slot_bytes = rows_bytes + Columns * column_bytes;
    return ring_at(shared, 0, 0, slot_bytes, FG_MIN(barriers_offset / slot_bytes, max_stages));
}

// Neighbouring clusters have the same rows, which then come from the L2 cache.
template <typename Visit>
__device__ __forceinline__ void for_each_tile(const Problem &p, Visit visit) {
#pragma unroll 1
    for (unsigned item = blockIdx.x / cluster_size; item < p.item_count; item += gridDim.x / cluster_size) {
        const unsigned group = item / p.by_blocks;
        visit((group * cluster_size + blockIdx.x % cluster_size) * tile_rows,
              item - group * p.call.packed.columns.block_count);
    }
}

template <int Columns>
__device__ void produce(const Problem &p, Ring ring) {
    const fg_conv &conv = p.call.conv;
    const fg_columns &columns = p.call.packed.columns;
    for_each_tile(p, [&](unsigned first_row, unsigned block) {
        const unsigned row = min(first_row, p.output.count - 1), image = row / p.output.by_pixels;
        const unsigned pixel = row - image * fg_shape_pixels(conv.out), line = pixel / p.by_width;
        const int y = line * conv.y.stride - conv.y.pad,
                  x = (pixel - line * conv.out.width) * conv.x.stride - conv.x.pad;
        for_each_pass(p.call.in.format, [&](int plane, int weight_plane) {
            const uint16_t *weights = p.call.packed.weights + weight_plane * columns.plane_size +
                                      fg_column_block_of(&columns, 0, 0, block).weights;
#pragma unroll 1
            for (int down = 0; down < conv.y.kernel * conv.y.dilation; down += conv.y.dilation)
#pragma unroll 1
                for (int right = 0; right < conv.x.kernel * conv.x.dilation; right += conv.x.dilation)
#pragma unroll 1
                    for (int channel = 0; channel < columns.depth; channel += slot_channels) {
                        const int count = min(columns.depth - channel, slot_channels) * Columns;
                        const int skipped = blockIdx.x % cluster_size * count / cluster_size;
                        ring.expect(rows_bytes + 2 * count);
                        if (p.tiled)
                            ptx::tma_load(ring.slot(), p.planes[plane], ring.full(), channel, row, 0, 0, 0);
                        else
                            ptx::tma_load_im2col(ring.slot(), p.planes[plane], ring.full(), channel, x, y,
                                                 image, right, down);
                        ptx::bulk_multicast(ring.slot() + rows_bytes + 2 * skipped, weights + skipped,
                                            2 * count / cluster_size, ring.full(), 0b11);
                        weights += count;
                        ring.advance();
                    }
        });
    });
    await_readers(ring);
}

template <int Columns, int FirstStep, int EndStep>
__device__ __forceinline__ void multiply(float (&sums)[Columns / 2], uint32_t slot, int consumer, bool adds) {
    const uint64_t rows = ptx::wgmma_operand(slot + consumer * consumer_rows * column_bytes),
                   weights = ptx::wgmma_unswizzled_operand(slot + rows_bytes, Columns);
    ptx::wgmma_fence();
    UNROLLED_FOR (int step = FirstStep; step < EndStep; step++)
        ptx::wgmma(sums, rows + step * step_bytes / 16, weights + step * Columns * step_bytes / 16,
                   adds || step > 0);
    ptx::wgmma_commit();
}

template <int Columns, bool IsHalf, int Lag>
__device__ void consume(const Problem &p, Ring ring, int consumer) {
    const int depth = p.call.packed.columns.depth;
    // From a barrier of this thread block to the same one of the block that this lane tells.
    const uint32_t to_block =
        ptx::address_in_block(threadIdx.x % cluster_size, ring.barriers) - ring.barriers;
    auto release = [&](uint32_t barrier) {
        if (barrier && threadIdx.x % warp_size < cluster_size)
            ptx::barrier_arrive_in_cluster(to_block + barrier);
    };
    QueuedEpilogue<Columns, IsHalf> epilogue(p.call, p.output);
    if (consumer == consumers - 1 && p.lead)
        ptx::signal_warpgroup(1);
    for_each_tile(p, [&](unsigned first_row, unsigned block) {
        const unsigned row =
            first_row + (threadIdx.x - warpgroup_size) / warp_size * 16 + threadIdx.x % warp_size / 4;
        epilogue.prefetch_residual(row, block);
        uint32_t held = 0;
        float sums[Columns / 2]; // the first product sets them
        if (p.lead)
            ptx::await_warpgroup(1 + consumer);
#pragma unroll 1
        for (int slot = 0, channels_left = depth; slot < p.tile_slots; slot++) {
            ring.await();
            if (channels_left < slot_channels)
                multiply<Columns, 0, 2>(sums, offset_in_block(ring.slot()), consumer, slot > 0);
            else
                multiply<Columns, 0, 4>(sums, offset_in_block(ring.slot()), consumer, slot > 0);
            channels_left = channels_left > slot_channels ? channels_left - slot_channels : depth;
            if (slot + 1 == p.lead)
                ptx::signal_warpgroup(2 - consumer);
            if (Lag) {
                ptx::wgmma_wait<1>();
                release(held);
                held = ring.empty();
            }
            epilogue.finish(p.pieces_per_slot);
            if (!Lag) {
                ptx::wgmma_wait<0>();
                release(ring.empty());
            }
            ring.advance();
        }
        if (Lag) {
            ptx::wgmma_wait<0>();
            release(held);
        }
        ptx::wgmma_pin(sums);
        epilogue.take(sums, row, block, p.prefetches);
    });
    epilogue.finish(epilogue.capacity);
}

template <int Columns, bool IsHalf, int Lag>
__global__ __launch_bounds__((1 + consumers) * warpgroup_size,
                             1) void conv_gemm(const __grid_constant__ Problem p) {
    extern __shared__ __align__(swizzle_bytes) uint8_t memory[];
    const Ring ring = ring_of<Columns>(ptx::shared_address(memory));
    const int warp = warp_index();
    if (threadIdx.x == 0) {
        ring.init(1, cluster_size * consumers * warpgroup_warps);
        ptx::fence_async();
    }
    __syncwarp();
    ptx::cluster_sync();
    if (warp < warpgroup_warps) {
        ptx::registers_lower<24>();
        if (threadIdx.x == 0)
            produce<Columns>(p, ring);
    } else {
        ptx::registers_raise<240>();
        consume<Columns, IsHalf, Lag>(p, ring, warp / warpgroup_warps - 1);
    }
}

// The box is the input pixels under the first tap of all outputs.
cudaError_t map_plane(CUtensorMap &map, const fg_tensor_call &call, int plane, int count) {
    static const auto encode =
        reinterpret_cast<PFN_cuTensorMapEncodeIm2col_v12000>(driver_function("cuTensorMapEncodeIm2col"));
    const fg_conv &conv = call.conv;
    const cuuint64_t pixel_bytes = call.in.pitch * sizeof(uint16_t);
    const cuuint64_t sizes[] = {cuuint64_t(fg_pitch(conv.in.channels)), cuuint64_t(conv.in.width),
                                cuuint64_t(conv.in.height), cuuint64_t(count)},
                     strides[] = {pixel_bytes, conv.in.width * pixel_bytes,
                                  fg_shape_pixels(conv.in) * pixel_bytes};
    const int lower[] = {-conv.x.pad, -conv.y.pad},
              upper[] = {fg_gemm_box_end(fg_axis_x(&conv)), fg_gemm_box_end(fg_axis_y(&conv))};
    const cuuint32_t steps[] = {1, cuuint32_t(conv.x.stride), cuuint32_t(conv.y.stride), 1};
    const CUresult result = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, FG_LENGTH(sizes),
                                   static_cast<uint16_t *>(call.in.data) + plane * call.in.plane_size, sizes,
                                   strides, lower, upper, slot_channels, tile_rows, steps,
                                   CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

int tune(const char *name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

template <int Columns>
cudaError_t run(Problem &p, fg_launch launch) {
    const fg_epilogue_call &own = p.call.epilogue;
    const bool is_half = queued_output(p.call).format == FG_SCHEME_HALF &&
                         (!own.residual.data || own.residual.format == FG_SCHEME_HALF);
    auto kernel = tune("LAG", 1) ? (is_half ? conv_gemm<Columns, true, 1> : conv_gemm<Columns, false, 1>)
                                 : (is_half ? conv_gemm<Columns, true, 0> : conv_gemm<Columns, false, 0>);
    p.pieces_per_slot = FG_CEIL_DIV((QueuedEpilogue<Columns, true>::capacity), p.tile_slots);
    CUDA_TRY(prepare_kernels(shared_bytes, kernel));
    return launch_clusters(kernel, cluster_size,
                           FG_MIN(p.item_count, launch.multiprocessors / cluster_size) * cluster_size,
                           (1 + consumers) * warpgroup_size, shared_bytes, launch.stream, p);
}

} // namespace

cudaError_t fg_cuda_conv_gemm_sm90(const fg_tensor_call *call, fg_launch launch) {
    const fg_conv &conv = call->conv;
    const fg_columns &columns = call->packed.columns;
    const unsigned pixels = fg_shape_pixels(conv.out);
    Problem p = {};
    p.call = *call;
    p.output = {launch.flags, launch.count * pixels, Divisor::of(pixels)};
    p.item_count = FG_CEIL_DIV(p.output.count, FG_GEMM_ITEM_ROWS) * columns.block_count;
    p.tile_slots = fg_scheme_products(call->in.format) * conv.y.kernel * conv.x.kernel *
                   FG_CEIL_DIV(columns.depth, slot_channels);
    p.by_blocks = Divisor::of(columns.block_count);
    p.by_width = Divisor::of(conv.out.width);
    p.lead = FG_MIN(tune("LEAD", 1), p.tile_slots);
    p.prefetches = tune("PF", 1);
    p.tiled = tune("TILED", 0) && conv.y.kernel * conv.x.kernel * conv.x.stride * conv.y.stride == 1 &&
              !conv.x.pad && !conv.y.pad;
    for (int plane = 0; plane < fg_scheme_planes(call->in.format); plane++)
        if (p.tiled)
            CUDA_TRY(encode_map(p.planes[plane],
                                static_cast<uint16_t *>(call->in.data) + plane * call->in.plane_size, 2,
                                {{fg_pitch(conv.in.channels), 1, 64},
                                 {int(p.output.count), size_t(call->in.pitch), 128},
                                 {},
                                 {},
                                 {}}));
        else
            CUDA_TRY(map_plane(p.planes[plane], *call, plane, launch.count));
    return (columns.width == 128   ? run<128>
            : columns.width == 160 ? run<160>
            : columns.width == 192 ? run<192>
                                   : run<256>)(p, launch);
}
