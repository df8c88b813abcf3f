// Convolutions as one plain GEMM on Hopper: a transformer's linear layers, and strided or small convolutions.
//
// GEMM     columns.h's. The rows are the output pixels of all images in sequence, so no tile is partly empty.
//          TMA's im2col mode gathers the input of each tap. A thread block multiplies a tile of 128 rows
//          by up to 192 or 256 columns, and one stays on each multiprocessor.
// Warps    One thread of warpgroup 0 loads. The two other warpgroups take 64 rows each.
// Clusters Two thread blocks with different rows share the weights. Each loads half of them, into both.
// Ring     A slot has 64 channels of one tap: the rows, swizzled, and the tile's columns of the weights. Its
//          `empty` barrier takes one arrival from each consuming warp of the cluster.
// Output   queued_epilogue.cuh finishes a tile while the tensor cores multiply the next.

#include "cuda/queued_epilogue.cuh"
#include "cuda/sm90.cuh"

namespace {

constexpr int consumers = 2, cluster_size = 2, tile_rows = consumers * consumer_rows;
constexpr int slot_channels = column_bytes / 2, rows_bytes = tile_rows * column_bytes;

template <int Columns>
constexpr int slot_bytes = rows_bytes + (Columns * column_bytes);

// A tile's pieces are spread over the slots of the next. Their count has this many bits after the point.
constexpr int due_shift = 20;

static_assert(cluster_size * tile_rows == FG_GEMM_ITEM_ROWS, "the planner counts a cluster's rows");

struct Problem {
    CUtensorMap planes[2];
    fg_tensor_call call;
    QueuedOutput output;
    int blocks, item_count, tile_slots;
    int due_step; // the pieces that become due in each slot, so that all are by the last but one
    Divisor by_blocks, by_clusters, by_width;
};

// Neighbouring clusters have the same rows, which then come from the L2 cache. The order of the blocks turns
// with each round, so that no cluster always gets the narrow last one.
template <int Columns, typename Visit>
__device__ __forceinline__ void for_each_tile(const Problem &p, Visit visit) {
    const unsigned blocks = p.blocks;
#pragma unroll 1
    for (unsigned item = blockIdx.x / cluster_size; item < p.item_count; item += gridDim.x / cluster_size) {
        const unsigned group = item / p.by_blocks, turned = item + group * blocks / p.by_clusters;
        const int first_column = (turned - turned / p.by_blocks * blocks) * Columns;
        visit((group * cluster_size + blockIdx.x % cluster_size) * tile_rows, first_column,
              min(p.call.packed.columns.pitch - first_column, Columns));
    }
}

template <int Columns>
__device__ void produce(const Problem &p, Ring ring) {
    const fg_conv &conv = p.call.conv;
    const fg_columns &columns = p.call.packed.columns;
    for_each_tile<Columns>(p, [&](unsigned first_row, int first_column, int width) {
        const unsigned row = min(first_row, p.output.rows - 1), image = row / p.output.by_pixels;
        const unsigned pixel = row - image * fg_shape_pixels(conv.out), line = pixel / p.by_width;
        const int y = line * conv.y.stride - conv.y.pad,
                  x = (pixel - line * conv.out.width) * conv.x.stride - conv.x.pad;
        for_each_pass(p.call.in.format, [&](int plane, int weight_plane) {
            const uint16_t *weights =
                p.call.packed.weights + weight_plane * columns.plane_size + first_column * group_channels;
#pragma unroll 1
            for (int down = 0; down < conv.y.kernel * conv.y.dilation; down += conv.y.dilation)
#pragma unroll 1
                for (int right = 0; right < conv.x.kernel * conv.x.dilation; right += conv.x.dilation)
#pragma unroll 1
                    for (int channel = 0; channel < columns.depth; channel += slot_channels) {
                        const int count = min(columns.depth - channel, slot_channels);
                        ring.expect(rows_bytes + 2 * count * width);
                        ptx::tma_load_im2col(ring.slot(), p.planes[plane], ring.full(), channel, x, y, image,
                                             right, down);
#pragma unroll 1
                        for (int first = blockIdx.x % cluster_size * group_channels; first < count;
                             first += cluster_size * group_channels)
                            ptx::bulk_multicast(ring.slot() + rows_bytes + 2 * first * Columns,
                                                weights + first * columns.pitch, 2 * group_channels * width,
                                                ring.full(), 0b11);
                        weights += count * columns.pitch;
                        ring.advance();
                    }
        });
    });
    await_readers(ring);
}

// Starts the products of a slot's first `Steps` times 16 channels, for the block's first `Columns` columns.
// `rows` and `weights` are the low words of the operands' descriptors, in which an address counts 16 bytes.
template <int Columns, int Steps, int Count>
__device__ __forceinline__ void multiply(float (&sums)[Count], uint32_t rows, uint32_t weights, bool adds) {
    ptx::wgmma_fence();
    UNROLLED_FOR (uint32_t step = 0; step < Steps; step++)
        ptx::wgmma(reinterpret_cast<float(&)[Columns / 2]>(sums),
                   ptx::wgmma_operand(0) | (rows + step * step_bytes / 16),
                   ptx::wgmma_unswizzled_operand(0, 0) | (weights + step * 2 * Count * step_bytes / 16),
                   adds || step > 0);
    ptx::wgmma_commit();
}

// The same for a narrow last block, or the last 32 channels of a tap.
template <int Groups, int Count>
__device__ __forceinline__ void multiply_part(float (&sums)[Count], uint32_t rows, uint32_t weights,
                                              bool adds, int groups, bool is_short) {
    if (Groups == 1 || groups == Groups)
        is_short ? multiply<32 * Groups, 2>(sums, rows, weights, adds)
                 : multiply<32 * Groups, 4>(sums, rows, weights, adds);
    else if constexpr (Groups > 1)
        multiply_part<Groups - 1>(sums, rows, weights, adds, groups, is_short);
}

template <typename Epilogue>
__device__ void consume(const Problem &p, Ring ring, uint8_t *epilogue_memory, int consumer) {
    constexpr int Columns = Epilogue::columns;
    const fg_columns &columns = p.call.packed.columns;
    // From a barrier of this thread block to the same one of the block that this lane tells.
    const uint32_t to_block =
        ptx::address_in_block(threadIdx.x % cluster_size, ring.barriers) - ring.barriers;
    const bool tells = opaque(threadIdx.x % warp_size) < cluster_size;
    const uint32_t first_rows = offset_in_block(ring.slots + consumer * consumer_rows * column_bytes) / 16;
    const uint32_t first_weights =
        ptx::wgmma_unswizzled_operand(offset_in_block(ring.slots + rows_bytes), Columns);
    Epilogue epilogue(p.call, p.output, epilogue_memory + consumer * Epilogue::shared_size);
    for_each_tile<Columns>(p, [&](unsigned first_row, int first_column, int width) {
        const QueuedTile tile = {first_row + (threadIdx.x - warpgroup_size) / warp_size * 16 +
                                     threadIdx.x % warp_size / 4,
                                 first_column, width / 32};
        epilogue.prepare(tile);
        uint32_t held = 0;       // the `empty` barrier of the slot that the products in flight read
        float sums[Columns / 2]; // the first product sets them
        // A warp's instructions for a slot take a good part of its products' time, so whole slots have a loop
        // of their own.
        auto multiply_tile = [&](auto is_whole) {
            // The warpgroups' pieces fall due in different slots, so that one goes on multiplying.
            int due = (1 + 2 * consumer) << (due_shift - 2), channels_left = columns.depth;
#pragma unroll 1
            for (int slot = 0; slot < p.tile_slots; slot++) {
                const uint32_t rows = first_rows + ring.stage * (slot_bytes<Columns> / 16),
                               weights = first_weights + ring.stage * (slot_bytes<Columns> / 16);
                ring.await();
                if (is_whole.value)
                    multiply<Columns, 4>(sums, rows, weights, slot > 0);
                else
                    multiply_part<Columns / 32>(sums, rows, weights, slot > 0, tile.groups,
                                                channels_left < slot_channels);
                channels_left = channels_left > slot_channels ? channels_left - slot_channels : columns.depth;
                ptx::wgmma_wait<1>();
                if (tells && slot > 0)
                    ptx::barrier_arrive_in_cluster(to_block + held);
                held = ring.empty();
                ring.advance();
                due += p.due_step;
                epilogue.finish(due >> due_shift);
            }
        };
        tile.groups == Columns / 32 && columns.depth % slot_channels == 0 ? multiply_tile(std::true_type{})
                                                                          : multiply_tile(std::false_type{});
        epilogue.take(sums, tile, 1 + consumer, [&] {
            ptx::wgmma_wait<0>();
            if (tells)
                ptx::barrier_arrive_in_cluster(to_block + held);
            ptx::wgmma_pin(sums);
        });
    });
    epilogue.finish(Epilogue::pieces);
}

template <typename Epilogue>
__global__ __launch_bounds__((1 + consumers) * warpgroup_size,
                             1) void conv_gemm(const __grid_constant__ Problem p) {
    constexpr int Columns = Epilogue::columns;
    constexpr int epilogue_offset = barriers_offset - consumers * Epilogue::shared_size;
    extern __shared__ __align__(swizzle_bytes) uint8_t memory[];
    const Ring ring = ring_at(ptx::shared_address(memory), 0, 0, slot_bytes<Columns>,
                              epilogue_offset / slot_bytes<Columns>);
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
        consume<Epilogue>(p, ring, memory + epilogue_offset, warp / warpgroup_warps - 1);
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

QueuedOutput output_of(const fg_tensor_call &call, fg_launch launch) {
    const bool is_gated = call.packed.columns.is_gated;
    const fg_map &map = is_gated ? call.epilogue.fused_out : call.epilogue.out,
                 &residual = call.epilogue.residual;
    const unsigned pixels = fg_shape_pixels(call.conv.out);
    const int channels = call.conv.out.channels / (is_gated ? 2 : 1);
    auto columns_of = [&](const fg_map &own) {
        return fg_is_scheme(own.format) ? fg_pitch(channels) : channels;
    };
    return {map,
            launch.flags,
            launch.count * pixels,
            Divisor::of(pixels),
            pixel_stride(map, channels),
            pixel_stride(residual, channels),
            columns_of(map),
            columns_of(residual)};
}

template <typename Epilogue>
cudaError_t run(const fg_tensor_call *call, fg_launch launch) {
    const fg_conv &conv = call->conv;
    const fg_columns &columns = call->packed.columns;
    Problem p = {};
    p.call = *call;
    p.output = output_of(*call, launch);
    p.blocks = FG_CEIL_DIV(columns.pitch, Epilogue::columns);
    p.item_count = FG_CEIL_DIV(p.output.rows, FG_GEMM_ITEM_ROWS) * p.blocks;
    p.tile_slots = fg_scheme_products(call->in.format) * conv.y.kernel * conv.x.kernel *
                   FG_CEIL_DIV(columns.depth, slot_channels);
    p.due_step = FG_CEIL_DIV(Epilogue::pieces << due_shift, FG_MAX(p.tile_slots - 1, 1));
    const int clusters = FG_MIN(p.item_count, launch.multiprocessors / cluster_size);
    p.by_blocks = Divisor::of(p.blocks);
    p.by_clusters = Divisor::of(clusters);
    p.by_width = Divisor::of(conv.out.width);
    for (int plane = 0; plane < fg_scheme_planes(call->in.format); plane++)
        CUDA_TRY(map_plane(p.planes[plane], *call, plane, launch.count));
    auto kernel = conv_gemm<Epilogue>;
    CUDA_TRY(prepare_kernels(shared_bytes, kernel));
    return launch_clusters(kernel, cluster_size, clusters * cluster_size, (1 + consumers) * warpgroup_size,
                           shared_bytes, launch.stream, p);
}

} // namespace

cudaError_t fg_cuda_conv_gemm_sm90(const fg_tensor_call *call, fg_launch launch) {
    constexpr int narrow = FG_GEMM_COLUMNS, wide = FG_GEMM_WIDE_COLUMNS;
    const fg_epilogue_call &own = call->epilogue;
    if (call->packed.columns.is_gated)
        return own.fused_out.format == FG_SCHEME_HALF
                   ? run<QueuedEpilogue<narrow, true, true>>(call, launch)
                   : run<QueuedEpilogue<narrow, false, true>>(call, launch);
    if (own.table.stride && fg_shape_pixels(call->conv.out) % consumer_rows)
        return run<QueuedEpilogue<narrow, false, false, true>>(call, launch);
    if (own.out.format != FG_SCHEME_HALF || !own.out_is_scaled_first ||
        (own.residual.data && own.residual.format != FG_SCHEME_HALF))
        return run<QueuedEpilogue<narrow, false, false>>(call, launch);
    return fg_gemm_half_columns(call->packed.columns.pitch) == wide
               ? run<QueuedEpilogue<wide, true, false>>(call, launch)
               : run<QueuedEpilogue<narrow, true, false>>(call, launch);
}
