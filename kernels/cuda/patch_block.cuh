// The thread block that conv_patch_sm90.cu and conv_winograd_sm90.cu share: its warps, its shared memory and
// its order of work. Each of them adds a main loop and the weights for it.
//
// GEMM     columns.h's. A consumer warpgroup multiplies one tile of 128 rows by one block of `Columns`
//          columns, as two products of M = 64. One thread block stays on each multiprocessor.
// Layout   A patch has 64 channels, 128 swizzled bytes, of each pixel, and TMA fills what lies outside the
//          map with zeros. For Winograd's two planes, each half of its slot has 32 channels of one plane.
//          Weights are not swizzled: they lie in memory as the tensor cores read them.
// Warps    Warpgroup 0 loads: one warp the patches of each consumer, and warp 3 the weights. The consumers
//          work on different tiles and the same block, so they share the weights.
// Clusters Two thread blocks may share them too. Each then loads half of a slot, into both.
// Rings    A slot's `full` barrier is completed by the copy. Its `empty` barrier takes one arrival from each
//          warp that reads it, once that warp's products on the slot have finished.
// Turns    Each consumer begins its tile some slots after the one before it, so that one multiplies while
//          another runs its epilogue.
// Output   By tile_epilogue.cuh where it suits, and otherwise by epilogue.cuh. It goes straight from the
//          registers, or through staged_tile.cuh.
#pragma once

#include "cuda/divisor.cuh"
#include "cuda/sm90.cuh"
#include "cuda/tile_epilogue.cuh"

namespace {

constexpr int chunk_channels = column_bytes / 2, step_channels = step_bytes / 2;
constexpr int weight_warp = 3;
constexpr int min_patch_stages = 2, max_patch_stages = 4, max_weight_stages = 2 * max_stages;
constexpr int min_streamed_bytes = 96 << 10, weights_in_flight = 3;

// Narrow blocks leave registers for more consumers, and need them: their epilogues take most of their time. A
// fourth takes the warp that streams weights.
__host__ __device__ constexpr int consumers_for(int columns, bool streams) {
    return columns > 64 ? 2 : columns > 32 || streams ? 3 : 4;
}

// Of one image. Each consumer has a slot for its tile's part of the epilogue's table, and the slots end where
// the barriers begin.
constexpr int largest_table_bytes(int columns) {
    return FG_ROW_COUNT * columns * sizeof(float);
}

static_assert(FG_PATCH_ROWS == 2 * 64, "a tile is two products");
static_assert(FG_PATCH_CHANNELS == chunk_channels, "the weights are packed for this order of the sums");
static_assert(consumers_for(32, true) <= weight_warp && consumers_for(32, false) <= warpgroup_warps,
              "each consumer has a loading warp");
static_assert(max_patch_stages < max_stages &&
                  (consumers_for(32, false) + 2) * ring_barrier_bytes <= shared_bytes - barriers_offset,
              "each ring has barriers");
static_assert(consumers_for(32, true) * min_patch_stages * FG_MAX_PATCH_PIXELS * column_bytes +
                      3 * 64 * column_bytes <=
                  barriers_offset - consumers_for(64, false) * largest_table_bytes(64),
              "the largest patches leave room for weights");

struct Problem {
    CUtensorMap in, table;
    Staging staging;
    fg_tensor_call call;
    fg_patch_tiling tiling;
    uint8_t *flags;
    int count, tile_count, item_count, phases_y, phases_x;
    int runs_inside_y, runs_inside_x; // the later phases of a last row or column lie outside the map
    int clusters, position_step;
    bool has_strips, repeats_residual;
    Divisor by_blocks, by_tiles_x, by_tiles_y, by_runs_x, by_runs_y;
    int patch_bytes, patch_slot_bytes, patch_stages, patch_ring_bytes;
    int patch_planes;
    int tile_patches;  // of all passes
    int cluster_shift; // a cluster has 2^this thread blocks
    int lead;          // the slots of a tile that a consumer starts before the next one may begin
    int output_bytes,
        output_plane_bytes; // of a fused output convolution's weights, which end where the tables begin
    int table_rows;         // that are copied to shared memory for each tile; may be 0
    int table_images;       // for each of which they are
    int table_bytes, tables_offset;
    int weight_stages; // 0: all weights stay in shared memory
};

struct Item {
    int first_tile;
    unsigned block_index;
    fg_column_block block;
};

__device__ inline unsigned rank_in_cluster(const Problem &p) {
    return blockIdx.x & p.cluster_shift;
}

// The items are dealt in rounds. A cluster's position in the round moves on, so that it gets each block in
// turn. Blocks differ in cost, and those that read the same patches would otherwise drift apart in time.
template <int Consumers, typename Visit>
__device__ __forceinline__ void for_each_item(const Problem &p, Visit visit) {
    const fg_columns &columns = p.call.packed.columns;
    unsigned position = blockIdx.x >> p.cluster_shift;
#pragma unroll 1
    for (unsigned first = 0; first + position < p.item_count; first += p.clusters) {
        const unsigned group = (first + position) / p.by_blocks,
                       block = first + position - group * columns.block_count;
        const unsigned line = block / p.by_runs_x, part = line / p.by_runs_y;
        const unsigned run_y = line - part * columns.runs_y, run_x = block - line * columns.runs_x;
        position += p.position_step - (position + p.position_step >= p.clusters ? p.clusters : 0);
        if (run_y < p.runs_inside_y && run_x < p.runs_inside_x)
            visit(Item{static_cast<int>(((group << p.cluster_shift) + rank_in_cluster(p)) * Consumers), block,
                       fg_column_block_of(&columns, run_y, run_x, part)});
    }
}

// A tile past the last lies past the last image.
__device__ inline fg_position origin_of(const Problem &p, unsigned tile) {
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
        return ring_at(shared, consumer, consumer * p.patch_ring_bytes, p.patch_slot_bytes, p.patch_stages);
    }
    __device__ Ring table(int consumer) const {
        return {shared + p.tables_offset + consumer * p.table_bytes,
                patches(consumer).barriers + max_patch_stages * slot_barrier_bytes, 0, 1};
    }
    __device__ Ring weights() const {
        return ring_at(shared, Consumers, Consumers * p.patch_ring_bytes,
                       p.call.packed.columns.width * column_bytes, max(p.weight_stages, 1));
    }
};

// Calls visit(address, coordinates in a staged map) for each 32 channels of the tile in the ring's slot.
template <typename Visit>
__device__ __forceinline__ void for_each_staged_group(const Problem &p, const Ring &ring, const Item &item,
                                                      int consumer, Visit visit) {
    const fg_position origin = origin_of(p, item.first_tile + consumer);
    const bool across = p.tiling.pixel_stride > 1;
    const int width = p.call.packed.columns.width,
              phase = item.block.run_y * p.call.conv.out.width + item.block.run_x;
#pragma unroll 1
    for (int group = 0; group < width / staged_channels; group++)
        visit(p.staging.tile_in(ring) + group * staged_group_bytes,
              item.block.part * width + group * staged_channels, across ? origin.image : origin.x,
              across ? origin.x : origin.y, across ? origin.y : origin.image, phase);
}

template <int Consumers, int Planes, bool CanStage>
__device__ void produce_patches(const Problem &p, Ring ring, Ring table, int consumer) {
    const fg_columns &columns = p.call.packed.columns;
    Item staged = {-1}; // whose output is not stored yet
    auto store_staged = [&] {
        ptx::barrier_wait(ring.empty(), ring.lap ^ 1);
        for_each_staged_group(p, ring, staged, consumer, [&](uint32_t from, auto... at) {
            ptx::tma_store(from, p.staging.output, at...);
        });
        ptx::tma_wait_read<0>();
    };
    for_each_item<Consumers>(p, [&](const Item &item) {
        const fg_position origin = origin_of(p, item.first_tile + consumer);
        const int y = origin.y + columns.y[item.block.run_y].first,
                  x = origin.x + columns.x[item.block.run_x].first;
        const bool across = p.tiling.pixel_stride > 1;
        const int at[] = {across ? origin.image : x, across ? x : y, across ? y : origin.image};
        auto load_pass = [&](int first_plane, int) {
            for (int channel = 0; channel < p.call.conv.in.channels;
                 channel += chunk_channels / Planes, ring.advance()) {
                if (CanStage && channel == chunk_channels && staged.first_tile >= 0)
                    store_staged();
                ring.expect(p.patch_bytes);
                UNROLLED_FOR (int plane = 0; plane < Planes; plane++)
                    ptx::tma_load(ring.slot() + plane * (ring.slot_bytes / Planes), p.in, ring.full(),
                                  channel, at[0], at[1], at[2], first_plane + plane);
            }
        };
        Planes > 1 || CanStage ? load_pass(0, 0) : for_each_pass(p.call.in.format, load_pass);
        if (p.table_rows > 0) {
            table.expect(p.table_images * p.table_rows * columns.width * sizeof(float));
            ptx::tma_load(table.slot(), p.table, table.full(), item.block.part * columns.width, 0,
                          p.call.epilogue.table.stride ? origin.image : 0, 0, 0);
            table.advance();
        }
        if (CanStage && p.staging.has_output) {
            ring.expect(p.staging.has_residual ? columns.width / staged_channels * staged_group_bytes : 0);
            if (p.staging.has_residual)
                for_each_staged_group(p, ring, item, consumer, [&](uint32_t to, auto... own) {
                    ptx::tma_load(to, p.staging.residual, ring.full(), own...);
                });
            ring.advance();
            staged = item;
        }
    });
    if (CanStage && staged.first_tile >= 0) {
        ring.advance();
        store_staged();
    }
}

// Loads the next slot of streamed weights.
__device__ inline void fill_weights(const Problem &p, Ring &ring, const uint16_t *from, int bytes) {
    const int skipped = rank_in_cluster(p) * bytes / 2;
    ring.expect(bytes);
    if (p.cluster_shift)
        ptx::bulk_multicast(ring.slot() + skipped, from + skipped / 2, bytes / 2, ring.full(), 0b11);
    else
        ptx::bulk_load(ring.slot(), from, bytes, ring.full());
    ring.advance();
}

// What each main loop starts from.
template <int Columns>
struct Consumer {
    static constexpr int columns = Columns, patch_planes = 1;
    const Problem &p;
    Ring patches, weights;
    const int own_turn, next_turn; // named barriers
    // From a barrier of this thread block to the same one of the block that this lane tells.
    const uint32_t to_block =
        opaque(ptx::address_in_block(threadIdx.x & p.cluster_shift, weights.barriers) - weights.barriers);
    int slots_before_next = 0; // until the next consumer's turn
    uint32_t held_weights = 0; // the `empty` barrier of what the products in flight still read
    float first[Columns / 2], second[Columns / 2];

    template <int Consumers>
    __device__ __forceinline__ Consumer(const Rings<Consumers> &rings, int index)
        : p(rings.p), patches(rings.patches(index)), weights(rings.weights()), own_turn(1 + index),
          next_turn(1 + (index + 1) % Consumers) {}

    __device__ __forceinline__ void start_tile(int slots) {
        UNROLLED_FOR (int i = 0; i < Columns / 2; i++)
            first[i] = second[i] = 0;
        pin_sums();
        slots_before_next = min(p.lead, slots);
        ptx::await_warpgroup(own_turn);
    }

    __device__ __forceinline__ void count_slots(int slots) {
        if (slots_before_next > 0 && slots_before_next <= slots)
            ptx::signal_warpgroup(next_turn);
        slots_before_next -= slots;
    }

    __device__ __forceinline__ void hold_weights(uint32_t barrier) {
        if (held_weights && threadIdx.x % warp_size <= p.cluster_shift)
            ptx::barrier_arrive_in_cluster(to_block + held_weights);
        held_weights = barrier;
    }

    __device__ __forceinline__ void pin_sums() {
        ptx::wgmma_pin(first);
        ptx::wgmma_pin(second);
    }

    // The low word of the descriptor of weights, in which an address counts 16 bytes.
    __device__ __forceinline__ static uint32_t block_at(uint32_t address) {
        return static_cast<uint32_t>(ptx::wgmma_unswizzled_operand(offset_in_block(address), Columns));
    }
};

// A row's position in its tile, a byte for each coordinate. A row that is thrown away has all bits set.
__device__ inline uint32_t packed_row(const fg_patch_tiling &tiling, int row) {
    const fg_position at = fg_patch_row(&tiling, row);
    return at.image < 0 ? ~0u : at.image << 16 | at.y << 8 | at.x;
}

__device__ inline fg_position unpacked_row(uint32_t row) {
    return {static_cast<int>(row >> 16), static_cast<int>(row >> 8 & 0xff), static_cast<int>(row & 0xff)};
}

template <typename Loop>
constexpr int strip_planes = Loop::in_strips ? Loop::patch_planes : 0;

template <typename Loop, fg_epilogue_kind Kind, int Consumers>
__device__ void consume(const Problem &p, const Rings<Consumers> &rings, uint8_t *memory, int consumer) {
    constexpr int Columns = Loop::columns;
    constexpr bool only_strips = Loop::in_strips || Kind == FG_EPILOGUE_OUTPUT_CONV;
    uint32_t rows[only_strips ? 1 : site_count];
    UNROLLED_FOR (int site = 0; site < FG_LENGTH(rows); site++)
        rows[site] = packed_row(p.tiling, site / 2 * 64 + threadIdx.x % warpgroup_size / warp_size * 16 +
                                              site % 2 * 8 + threadIdx.x % warp_size / 4);
    Loop main_loop(rings, consumer);
    if (!Loop::streams)
        main_loop.weights.await();
    if (consumer == Consumers - 1)
        ptx::signal_warpgroup(1);
    Ring table = rings.table(consumer);
    const float *staged_table =
        reinterpret_cast<const float *>(memory + p.tables_offset + consumer * p.table_bytes);
    if (Loop::in_strips && p.table_images > 1)
        staged_table += (rows[0] >> 16) * p.table_rows * Columns;
    for_each_item<Consumers>(p, [&](const Item &item) {
        const fg_position origin = origin_of(p, item.first_tile + consumer);
        auto position_of = [&](uint32_t &row) {
            row = opaque(row);
            const fg_position own = unpacked_row(row);
            const int image = origin.image + own.image;
            return fg_position{row != ~0u && image < p.count ? image : -1, origin.y + own.y,
                               origin.x + own.x};
        };
        fg_position top;
        auto strip_row_at = [&](int site) {
            top = site == 0 ? position_of(rows[0]) : top;
            return fg_position{top.image, top.y + place_in_strip(site), top.x};
        };
        auto row_at = [&](int site) {
            if constexpr (only_strips)
                return strip_row_at(site);
            else
                return position_of(rows[site]);
        };
        if constexpr (Kind == FG_EPILOGUE_GENERAL) {
            main_loop.multiply_tile(item.block);
            finish_sums<Columns>(p.call, item.block, 0, main_loop.first, main_loop.second, p.count, p.flags,
                                 row_at);
        } else {
            TileEpilogue<Columns, Kind,
                         Loop::early_groups -
                             (Kind == FG_EPILOGUE_OUTPUT_CONV && Columns == FG_MAX_BLOCK_COLUMNS),
                         strip_planes<Loop>>
                epilogue(p.call.epilogue, main_loop.first, main_loop.second, staged_table,
                         p.call.packed.columns.pitch, item.block.part, p.repeats_residual, p.staging);
            const bool stages = epilogue.can_stage && p.staging.has_output;
            auto start = [&](auto rows_at) {
                epilogue.start([&](int site) {
                    const fg_position row = rows_at(site);
                    return fg_position{row.image, row.y * p.phases_y + item.block.run_y,
                                       row.x * p.phases_x + item.block.run_x};
                });
            };
            // Strips take far fewer instructions, which limit narrow layers.
            only_strips || p.has_strips ? start(strip_row_at) : start(row_at);
            main_loop.multiply_tile(item.block);
            table.await();
            if (stages) {
                epilogue.staged =
                    StagedTile::of_strip(memory + (p.staging.tile_in(main_loop.patches) - rings.shared),
                                         p.tiling, unpacked_row(opaque(rows[0])));
                main_loop.patches.await();
                // The producer has waited for the slot's other readers, but racecheck does not follow that.
                ptx::warpgroup_sync(1 + Consumers + consumer);
            }
            epilogue.moments_row =
                (((item.first_tile + consumer) * p.phases_y + item.block.run_y) * p.phases_x +
                 item.block.run_x) *
                    warpgroup_warps +
                threadIdx.x % warpgroup_size / warp_size;
            epilogue.template finish<!Loop::in_strips>(
                p.count, p.flags,
                {offset_in_block(rings.shared) + p.tables_offset - p.output_bytes, p.output_plane_bytes});
            ptx::fence_async(); // TMA refills the table, and reads a staged tile
            __syncwarp();
            arrive_for_warp(table.empty());
            table.advance();
            if (stages) {
                arrive_for_warp(main_loop.patches.empty());
                main_loop.patches.advance();
            }
        }
    });
}

// `Loop` is a Consumer with `streams`, `in_strips`, TileEpilogue's `early_groups`,
// multiply_tile(block) and a static produce_weights<Consumers>(p, ring).
template <typename Loop, fg_epilogue_kind Kind, int Consumers = consumers_for(Loop::columns, Loop::streams)>
__global__ __launch_bounds__((1 + Consumers) * warpgroup_size,
                             1) void convolve_patches(const __grid_constant__ Problem p) {
    extern __shared__ __align__(swizzle_bytes) uint8_t memory[];
    const Rings<Consumers> rings = {p, ptx::shared_address(memory)};
    const int warp = warp_index();

    if (threadIdx.x == 0) {
        for (int i = 0; i < Consumers; i++) {
            rings.patches(i).init(1, warpgroup_warps);
            rings.table(i).init(1, warpgroup_warps);
        }
        rings.weights().init(1, Consumers * warpgroup_warps << p.cluster_shift);
        ptx::fence_async();
    }
    if constexpr (Kind == FG_EPILOGUE_OUTPUT_CONV)
        FusedOutputConv::stage_weights(
            p.call, reinterpret_cast<uint32_t *>(memory + p.tables_offset - p.output_bytes));
    __syncwarp();
    Loop::streams ? ptx::cluster_sync() : __syncthreads();

    if (warp < warpgroup_warps) {
        ptx::registers_lower<Consumers == 3 ? 32 : 24>();
        if (threadIdx.x % warp_size > 0)
            return;
        if (warp == weight_warp)
            Loop::template produce_weights<Consumers>(p, rings.weights());
        if (warp < Consumers)
            produce_patches<Consumers, Loop::patch_planes, can_stage_tiles(Kind, strip_planes<Loop>)>(
                p, rings.patches(warp), rings.table(warp), warp);
    } else {
        ptx::registers_raise<Consumers == 2 ? 240 : Consumers == 3 ? 160 : 112>();
        consume<Loop, Kind>(p, rings, memory, warp / warpgroup_warps - 1);
    }
}

} // namespace
