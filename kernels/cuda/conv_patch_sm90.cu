// Convolutions and transposed convolutions with the full epilogue on Hopper: wgmma, TMA and one persistent
// block per multiprocessor.
//
// GEMM     columns.h's. A consumer warpgroup multiplies one tile of 128 rows by one block of `Columns`
//          columns, as two products of M = 64, with K = 64 input channels of one tap at a time.
// Layout   A patch has 64 channels, 128 swizzled bytes, of each pixel, and TMA fills what lies outside the
//          map with zeros. The swizzle follows the address, so a tap is the same patch from a later pixel on,
//          and one load serves all taps. Weights are not swizzled: they lie in memory as the tensor cores
//          read them.
// Passes   As in conv_sm90.cu: the scheme's corrections first, the high parts last.
// Warps    Warpgroup 0 loads: one warp the patches of each consumer, and warp 3 the weights. The consumers
//          work on different tiles and the same block, so they share the weights. Those stay in shared memory
//          if all fit.
// Rings    A slot's `full` barrier is completed by the copy. Its `empty` barrier takes one arrival from each
//          warp that reads it, once that warp's products on the slot have finished.
// Turns    Each consumer begins its tile some taps after the one before it, so that one multiplies while
//          another runs its epilogue.
// Output   Straight from registers: tile_epilogue.cuh where it suits, and otherwise epilogue.cuh.

#include "cuda/patch_main_loop.cuh"
#include "cuda/tile_epilogue.cuh"

namespace {

constexpr int weight_warp = 3;
constexpr int min_patch_stages = 2, max_patch_stages = 4, max_weight_stages = 2 * max_stages;
constexpr int min_streamed_bytes = 96 << 10, weights_in_flight = 3;

// Narrow blocks leave registers for more consumers, and need them: their epilogues take most of their time. A
// fourth takes the warp that streams weights.
__host__ __device__ constexpr int consumers_for(int columns, bool streams) {
    return columns > 64 ? 2 : columns > 32 || streams ? 3 : 4;
}

// Each consumer has a slot for its tile's part of the epilogue's table. The slots end where the barriers
// begin.
__host__ __device__ constexpr int table_bytes(int columns) {
    return FG_ROW_COUNT * columns * sizeof(float);
}

__host__ __device__ constexpr int tables_offset(int columns) {
    return barriers_offset - consumers_for(columns, false) * table_bytes(columns);
}

enum class Ending {
    general, // finish_sums
    tile,    // TileEpilogue
    merged,  // the same, for four phases
};

static_assert(FG_PATCH_ROWS == 2 * 64, "a tile is two products");
static_assert(FG_PATCH_CHANNELS == chunk_channels, "the weights are packed for this order of the sums");
static_assert(consumers_for(32, true) <= weight_warp && consumers_for(32, false) <= warpgroup_warps,
              "each consumer has a loading warp");
static_assert(max_patch_stages < max_stages &&
                  (consumers_for(32, false) + 2) * ring_barrier_bytes <= shared_bytes - barriers_offset,
              "each ring has barriers");
static_assert(consumers_for(32, true) * min_patch_stages * FG_MAX_PATCH_PIXELS * column_bytes +
                      3 * 64 * column_bytes <=
                  tables_offset(64),
              "the largest patches leave room for weights");

// Divides a number below 2^31 by a multiplication.
struct Divisor {
    uint32_t multiplier, shift;

    static Divisor of(uint32_t divisor) {
        uint32_t shift = 31;
        while (uint64_t{1} << (shift - 31) < divisor)
            shift++;
        return {static_cast<uint32_t>(FG_CEIL_DIV(uint64_t{1} << shift, divisor)), shift};
    }

    __device__ friend uint32_t operator/(uint32_t number, Divisor by) {
        return static_cast<uint32_t>(uint64_t{number} * by.multiplier >> by.shift);
    }
};

struct Problem {
    CUtensorMap in, table;
    fg_tensor_call call;
    fg_patch_tiling tiling;
    uint8_t *flags;
    int count, tile_count, item_count, phases_y, phases_x;
    Divisor by_blocks, by_grid, by_tiles_x, by_tiles_y, by_runs_x, by_runs_y;
    int patch_bytes, patch_slot_bytes, patch_stages;
    int tile_patches;  // of all passes
    int lead;          // the taps of a tile that a consumer starts before the next one may begin
    int table_rows;    // that are copied to shared memory for each tile; may be 0
    int weight_stages; // 0: all weights stay in shared memory
};

struct Item {
    int first_tile;
    fg_column_block block;
};

// Blocks of different phases differ in cost, so each multiprocessor takes them in turn.
template <int Consumers, typename Visit>
__device__ __forceinline__ void for_each_item(const Problem &p, Visit visit) {
    const unsigned blocks = p.call.packed.columns.block_count;
#pragma unroll 1
    for (unsigned index = blockIdx.x; index < p.item_count; index += gridDim.x) {
        const fg_columns &columns = p.call.packed.columns;
        const unsigned group = index / p.by_blocks, turned = index + group * blocks / p.by_grid;
        const unsigned block = turned - turned / p.by_blocks * blocks, line = block / p.by_runs_x,
                       part = line / p.by_runs_y;
        visit(Item{
            static_cast<int>(group * Consumers),
            fg_column_block_of(&columns, line - part * columns.runs_y, block - line * columns.runs_x, part)});
    }
}

// A tile past the last lies past the last image.
__device__ fg_position origin_of(const Problem &p, unsigned tile) {
    const fg_patch_tiling &tiling = p.tiling;
    const int row = tile / p.by_tiles_x, group = row / p.by_tiles_y;
    return {group * tiling.images, tiling.first_y + (row - group * tiling.tiles_y) * tiling.height,
            tiling.first_x + (static_cast<int>(tile) - row * tiling.tiles_x) * tiling.width};
}

template <int Consumers>
struct Rings {
    const Problem &p;
    uint32_t shared;

    __device__ Ring patches(int consumer) const {
        return ring_at(shared, consumer, consumer * p.patch_stages * p.patch_slot_bytes, p.patch_slot_bytes,
                       p.patch_stages);
    }
    __device__ Ring table(int consumer) const {
        const int width = p.call.packed.columns.width;
        return {shared + tables_offset(width) + consumer * table_bytes(width),
                patches(consumer).barriers + max_patch_stages * slot_barrier_bytes, 0, 1};
    }
    __device__ Ring weights() const {
        return ring_at(shared, Consumers, Consumers * p.patch_stages * p.patch_slot_bytes,
                       p.call.packed.columns.width * column_bytes, max(p.weight_stages, 1));
    }
};

template <int Consumers>
__device__ void produce_patches(const Problem &p, Ring ring, Ring table, int consumer) {
    const fg_columns &columns = p.call.packed.columns;
    for_each_item<Consumers>(p, [&](const Item &item) {
        const fg_position origin = origin_of(p, item.first_tile + consumer);
        const int y = origin.y + columns.y[item.block.run_y].first,
                  x = origin.x + columns.x[item.block.run_x].first;
        const bool across = p.tiling.pixel_stride > 1;
        const int at[] = {across ? origin.image : x, across ? x : y, across ? y : origin.image};
        for_each_pass(p.call.in.format, [&](int plane, int, auto) {
            for (int channel = 0; channel < p.call.conv.in.channels;
                 channel += chunk_channels, ring.advance()) {
                ring.expect(p.patch_bytes);
                ptx::tma_load(ring.slot(), p.in, ring.full(), channel, at[0], at[1], at[2], plane);
            }
        });
        if (p.table_rows > 0) {
            table.expect(p.table_rows * columns.width * sizeof(float));
            ptx::tma_load(table.slot(), p.table, table.full(), item.block.part * columns.width, 0,
                          p.call.epilogue.table.stride ? origin.image : 0, 0, 0);
            table.advance();
        }
    });
}

// All of them at once: the high parts, and after them the corrections.
__device__ void load_weights(const Problem &p, Ring ring) {
    const fg_columns &columns = p.call.packed.columns;
    const fg_scheme scheme = p.call.in.format;
    const int bytes = columns.plane_size * 2, planes = scheme == FG_SCHEME_HALF ? 1 : 2;
    ring.expect(planes * bytes);
    for (int plane = 0; plane < planes; plane++)
        ptx::bulk_load(ring.slot() + plane * bytes,
                       p.call.packed.weights + plane * scheme * columns.plane_size, bytes, ring.full());
}

template <int Consumers>
__device__ void stream_weights(const Problem &p, Ring ring) {
    const fg_columns &columns = p.call.packed.columns;
    const fg_scheme scheme = p.call.in.format;
    for_each_item<Consumers>(p, [&](const Item &item) {
        const int taps = columns.y[item.block.run_y].count * columns.x[item.block.run_x].count;
        for_each_pass(scheme, [&](int, int plane, auto) {
            const uint16_t *block = p.call.packed.weights + plane * columns.plane_size + item.block.weights;
            for (int channel = 0; channel < p.call.conv.in.channels; channel += chunk_channels) {
                const int bytes = min(columns.depth - channel, chunk_channels) * columns.width * 2;
                for (int tap = 0; tap < taps; tap++, ring.advance()) {
                    ring.expect(bytes);
                    ptx::bulk_load(ring.slot(), block + (tap * columns.depth + channel) * columns.width,
                                   bytes, ring.full());
                }
            }
        });
    });
}

// A row's place in its tile, a byte for each coordinate. A row that is thrown away has all bits set.
__device__ uint32_t packed_row(const fg_patch_tiling &tiling, int row) {
    const fg_position at = fg_patch_row(&tiling, row);
    return at.image < 0 ? ~0u : at.image << 16 | at.y << 8 | at.x;
}

template <int Columns, bool Streams, Ending End, int Consumers>
__device__ void consume(const Problem &p, const Rings<Consumers> &rings, const uint8_t *memory,
                        int consumer) {
    uint32_t rows[site_count];
    UNROLLED_FOR (int site = 0; site < site_count; site++)
        rows[site] = packed_row(p.tiling, site / 2 * 64 + threadIdx.x % warpgroup_size / warp_size * 16 +
                                              site % 2 * 8 + threadIdx.x % warp_size / 4);
    MainLoop<Columns, Streams, Problem> main_loop = {p, rings.patches(consumer), rings.weights(),
                                                     1 + consumer, 1 + (consumer + 1) % Consumers};
    main_loop.weights.await();
    if (consumer == Consumers - 1)
        ptx::signal_warpgroup(1);
    Ring table = rings.table(consumer);
    const float *staged_table =
        reinterpret_cast<const float *>(memory + tables_offset(Columns) + consumer * table_bytes(Columns));
    for_each_item<Consumers>(p, [&](const Item &item) {
        const fg_position origin = origin_of(p, item.first_tile + consumer);
        auto row_at = [&](int site) {
            rows[site] = opaque(rows[site]);
            const int image = origin.image + (rows[site] >> 16);
            return fg_position{rows[site] != ~0u && image < p.count ? image : -1,
                               origin.y + static_cast<int>(rows[site] >> 8 & 0xff),
                               origin.x + static_cast<int>(rows[site] & 0xff)};
        };
        if constexpr (End == Ending::general) {
            main_loop.multiply_tile(item.block);
            finish_sums<Columns>(p.call, item.block, 0, main_loop.first, main_loop.second, p.count, p.flags,
                                 row_at);
        } else {
            TileEpilogue<Columns, End == Ending::merged> epilogue(
                p.call.epilogue, main_loop.first, main_loop.second, staged_table, p.call.packed.columns.pitch,
                item.block.part);
            epilogue.start([&](int site) {
                const fg_position row = row_at(site);
                return fg_position{row.image, row.y * p.phases_y + item.block.run_y,
                                   row.x * p.phases_x + item.block.run_x};
            });
            main_loop.multiply_tile(item.block);
            table.await();
            epilogue.finish(p.count, p.flags);
            __syncwarp();
            arrive_for_warp(table.empty());
            table.advance();
        }
    });
}

template <int Columns, bool Streams, Ending End, int Consumers = consumers_for(Columns, Streams)>
__global__ __launch_bounds__((1 + Consumers) * warpgroup_size,
                             1) void conv_patch_sm90(const __grid_constant__ Problem p) {
    extern __shared__ __align__(swizzle_bytes) uint8_t memory[];
    const Rings<Consumers> rings = {p, ptx::shared_address(memory)};
    const int warp = warp_index();

    if (threadIdx.x == 0) {
        for (int i = 0; i < Consumers; i++) {
            rings.patches(i).init(1, warpgroup_warps);
            rings.table(i).init(1, warpgroup_warps);
        }
        rings.weights().init(1, Consumers * warpgroup_warps);
        ptx::fence_async();
    }
    __syncthreads();

    if (warp < warpgroup_warps) {
        ptx::registers_lower<Consumers == 3 ? 32 : 24>();
        if (threadIdx.x % warp_size > 0)
            return;
        if (warp == weight_warp)
            Streams ? stream_weights<Consumers>(p, rings.weights()) : load_weights(p, rings.weights());
        if (warp < Consumers)
            produce_patches<Consumers>(p, rings.patches(warp), rings.table(warp), warp);
    } else {
        ptx::registers_raise<Consumers == 2 ? 240 : Consumers == 3 ? 160 : 112>();
        consume<Columns, Streams, End>(p, rings, memory, warp / warpgroup_warps - 1);
    }
}

// Weights get the shared memory that the fewest patches leave. Of what they do not need, patches get more.
// Returns the number of consumers.
int divide_shared_memory(Problem &p) {
    const fg_columns &columns = p.call.packed.columns;
    const int room = tables_offset(columns.width);
    const size_t all_weights = columns.plane_size * 2 * (p.call.in.format == FG_SCHEME_HALF ? 1 : 2);
    // A tile's only patch is replaced during its epilogue.
    const int fewest = FG_MIN(p.tile_patches, min_patch_stages);
    const bool streams = all_weights + fewest * consumers_for(columns.width, false) * p.patch_slot_bytes >
                         static_cast<size_t>(room);
    const int consumers = consumers_for(columns.width, streams), patch_bytes = consumers * p.patch_slot_bytes;
    const int weight_bytes = streams ? min_streamed_bytes : static_cast<int>(all_weights);
    p.patch_stages = FG_MAX(FG_MIN((room - weight_bytes) / patch_bytes, max_patch_stages),
                            streams ? min_patch_stages : fewest);
    p.weight_stages = streams ? FG_MIN((room - p.patch_stages * patch_bytes) / (columns.width * column_bytes),
                                       max_weight_stages)
                              : 0;
    return consumers;
}

template <bool Streams, Ending End>
auto kernel_of_width(int width) {
    return width == 32   ? conv_patch_sm90<32, Streams, End>
           : width == 64 ? conv_patch_sm90<64, Streams, End>
           : width == 96 ? conv_patch_sm90<96, Streams, End>
                         : conv_patch_sm90<128, Streams, End>;
}

template <bool Streams>
auto kernel_for(int width, Ending ending) {
    return ending == Ending::merged ? conv_patch_sm90<128, Streams, Ending::merged>
           : ending == Ending::tile ? kernel_of_width<Streams, Ending::tile>(width)
                                    : kernel_of_width<Streams, Ending::general>(width);
}

// The rows up to the last that the epilogue reads.
cudaError_t stage_table(Problem &p) {
    const fg_epilogue_call &own = p.call.epilogue;
    p.table_rows = own.rgb ? FG_ROW_COUNT : own.second.data ? FG_ROW_SECOND_ADD + 1 : FG_ROW_OUT + 1;
    const size_t pitch = fg_pitch(own.shape.channels);
    return encode_map(p.table, const_cast<float *>(own.table.data), sizeof(float),
                      {{static_cast<int>(pitch), 1, p.call.packed.columns.width},
                       {FG_ROW_COUNT, pitch, p.table_rows},
                       {own.table.stride ? p.count : 1, FG_ROW_COUNT * pitch},
                       {},
                       {}});
}

// In taps.
int lead_of(const Problem &p, int consumers) {
    if (p.weight_stages > 0)
        return FG_MAX((p.weight_stages - weights_in_flight) / (consumers - 1), 1);
    // Narrow products do not fill the tensor cores, and those of a 1x1 convolution wait for memory.
    return consumers > 2 || p.call.packed.columns.taps_x == 1 ? 1 : INT32_MAX;
}

cudaError_t map_patches(Problem &p) {
    const fg_shape in = p.call.conv.in;
    const size_t pitch = fg_pitch(in.channels);
    const Dimension channels = {static_cast<int>(pitch), 1, chunk_channels},
                    x = {in.width, pitch, p.tiling.patch_width},
                    y = {in.height, in.width * pitch, p.tiling.patch_height},
                    images = {p.count, fg_shape_pixels(in) * pitch, p.tiling.images},
                    planes = {2, p.call.in.plane_size};
    return p.tiling.pixel_stride > 1
               ? encode_map(p.in, p.call.in.data, sizeof(uint16_t), {channels, images, x, y, planes})
               : encode_map(p.in, p.call.in.data, sizeof(uint16_t), {channels, x, y, images, planes});
}

cudaError_t run(const fg_tensor_call *call, const fg_patch_tiling &tiling, fg_launch launch) {
    const fg_shape in = call->conv.in;
    const int width = call->packed.columns.width;
    Problem p = {};
    p.call = *call;
    p.tiling = tiling;
    p.flags = launch.flags;
    p.count = launch.count;
    p.phases_y = fg_axis_y(&call->conv).phases;
    p.phases_x = fg_axis_x(&call->conv).phases;
    p.tile_count = FG_CEIL_DIV(launch.count, tiling.images) * tiling.tiles_y * tiling.tiles_x;
    p.patch_bytes = tiling.images * tiling.patch_height * tiling.patch_width * column_bytes;
    p.patch_slot_bytes = FG_ROUND_UP(p.patch_bytes, swizzle_bytes);
    p.tile_patches = (call->in.format + 1) * FG_CEIL_DIV(in.channels, chunk_channels);
    const int consumers = divide_shared_memory(p);
    p.item_count = FG_CEIL_DIV(p.tile_count, consumers) * call->packed.columns.block_count;
    p.lead = lead_of(p, consumers);

    const int grid = FG_MIN(p.item_count, launch.multiprocessors);
    p.by_grid = Divisor::of(grid);
    p.by_blocks = Divisor::of(call->packed.columns.block_count);
    p.by_runs_x = Divisor::of(call->packed.columns.runs_x);
    p.by_runs_y = Divisor::of(call->packed.columns.runs_y);
    p.by_tiles_x = Divisor::of(tiling.tiles_x);
    p.by_tiles_y = Divisor::of(tiling.tiles_y);

    CUDA_TRY(map_patches(p));
    const Ending ending = !suits_tile_epilogue(*call, tiling) ? Ending::general
                          : call->packed.columns.merged       ? Ending::merged
                                                              : Ending::tile;
    if (ending != Ending::general)
        CUDA_TRY(stage_table(p));
    auto kernel = p.weight_stages > 0 ? kernel_for<true>(width, ending) : kernel_for<false>(width, ending);
    // They are many and large, so only those in use are loaded.
    CUDA_TRY(prepare_kernels(shared_bytes, kernel));
    return launch_kernel(kernel, grid, (1 + consumers) * warpgroup_size, shared_bytes, launch.stream, p);
}

} // namespace

cudaError_t fg_cuda_conv_patch_sm90(const fg_tensor_call *call, fg_launch launch) {
    for (int i = 0; i < call->patches.count; i++)
        CUDA_TRY(run(call, call->patches.tilings[i], launch));
    return cudaSuccess;
}
