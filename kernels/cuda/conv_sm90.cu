// Convolutions and transposed convolutions on Hopper: wgmma, TMA and one persistent block per multiprocessor.
//
// GEMM     M = 64 output channels (the weights), N = 256 columns (pixels x images), K = 64 input channels of
//          one tap. tiles.h defines units, slabs, pairs and tiles; the kernel only walks those tables.
// Layout   A slab is [pixel][image][64 channels]: 128 swizzled bytes a column. A tap that reads s pixels
//          further along is the same slab s * images columns later, so one load serves every tap of an input
//          row. TMA fills what lies outside the map with zeros, and clips the stores.
// Passes   A tile sums its scheme's corrections first and the high parts last: the tensor cores truncate,
//          so small terms must not be added to a large sum.
// Warps    Warpgroup 0 moves data: warp 0 loads slabs, warps 1 and 2 the weights of one consumer each, and
//          warp 3 stores. Warpgroups 1 and 2 consume one unit each.
// Rings    A slot's `full` barrier is completed by TMA. Its `empty` barrier takes one arrival from each warp
//          that reads it, once that warp's products on the slot have finished.
// Output   Scaled, activated and rounded in registers, then transposed to [column][64 channels] in pieces of
//          64 columns. Both units pass through one staging ring, the first unit first; that puts the
//          consumers out of step, so that one multiplies while the other stores. Consumer warps fill a slot,
//          and the storing warp empties it for the unit that is next to use it: each unit has its own
//          barriers on the ring.

#include "cuda/phases.h"
#include "cuda/rounding.cuh"
#include "cuda/sm90.cuh"

namespace {

constexpr int thread_count = (1 + FG_TILE_UNITS) * warpgroup_size;
constexpr int sum_count = FG_TILE_CHANNELS * FG_TILE_COLUMNS / warpgroup_size;

constexpr int weight_bytes = FG_TILE_CHANNELS * column_bytes;
constexpr int piece_columns = 64, piece_bytes = piece_columns * column_bytes;
constexpr int piece_count = FG_TILE_COLUMNS / piece_columns, piece_pairs = sum_count / 2 / piece_count;

// Shared memory: the staging ring, the slab ring, a weight ring per consumer, and last the barriers.
constexpr int staging_bytes = piece_count * piece_bytes;
constexpr int min_weight_stages = 4;

static_assert(sum_count == 128 && FG_TILE_CHANNELS == 64, "a consumer holds one product of M = 64, N = 256");
static_assert(piece_bytes % swizzle_bytes == 0 && weight_bytes % swizzle_bytes == 0,
              "slots keep the swizzle's alignment");
static_assert(piece_count <= max_stages &&
                  (1 + 2 * FG_TILE_UNITS) * ring_barrier_bytes <= shared_bytes - barriers_offset,
              "each slot has barriers");
static_assert(staging_bytes + 2 * FG_TILE_MAX_SLAB_BYTES + min_weight_stages * FG_TILE_UNITS * weight_bytes <=
                  barriers_offset,
              "two of the largest slabs fit");
static_assert(56 + FG_TILE_UNITS * 224 <= 65536 / warpgroup_size, "the warpgroups' registers fit");

struct Problem {
    CUtensorMap in, weights, out[FG_TILE_MAX_PHASES];
    fg_tile_plan plan;
    const float *multipliers, *biases;
    uint8_t *flags;
    float slope;
    fg_scheme scheme; // of the input
    int count, channel_blocks, out_pitch;
    int out_height, out_widths[FG_TILE_MAX_PHASES];
    int images, slab_bytes, slab_stages, weight_stages;
};

__device__ Ring staging_ring(uint32_t shared, int side) {
    return ring_at(shared, side, 0, piece_bytes, piece_count);
}

__device__ Ring slab_ring(const Problem &p, uint32_t shared) {
    return ring_at(shared, FG_TILE_UNITS, staging_bytes, p.slab_bytes, p.slab_stages);
}

__device__ Ring weight_ring(const Problem &p, uint32_t shared, int side) {
    int offset = staging_bytes + p.slab_stages * p.slab_bytes + side * p.weight_stages * weight_bytes;
    return ring_at(shared, FG_TILE_UNITS + 1 + side, offset, weight_bytes, p.weight_stages);
}

// Calls visit(pair, first image, how many tiles this block has run before).
template <typename Visit>
__device__ void for_each_tile(const Problem &p, Visit visit) {
    for (int i = p.plan.starts[blockIdx.x], end = p.plan.starts[blockIdx.x + 1], turn = 0; i < end; i++) {
        fg_tile tile = p.plan.tiles[i];
        if (tile.image < p.count)
            visit(p.plan.pairs[tile.pair], tile.image, turn++);
    }
}

__device__ bool is_inside(const Problem &p, fg_unit unit) {
    return unit.y < p.out_height && unit.x < p.out_widths[unit.phase];
}

// Producers and consumers must agree on this order.
template <typename Visit>
__device__ void for_each_slab(const Problem &p, const fg_unit_pair &pair, Visit visit) {
    const fg_slab *first = p.plan.slabs + pair.first_slab, *end = first + pair.slab_count;
    for (int block = 0; block < p.channel_blocks; block++)
        for (const fg_slab *slab = first; slab < end; slab++)
            visit(*slab, block * FG_TILE_CHANNELS);
}

__device__ void produce_slabs(const Problem &p, Ring ring) {
    ptx::wait_for_earlier_kernel(); // only this warp need wait: every store follows from a slab
    for_each_tile(p, [&](const fg_unit_pair &pair, int image, int) {
        for_each_pass(p.scheme, [&](int plane, int) {
            for_each_slab(p, pair, [&](const fg_slab &slab, int channel) {
                ring.fill(p.in, channel, image, slab.x, slab.y, plane);
            });
        });
    });
}

__device__ void produce_weights(const Problem &p, Ring ring, int side) {
    for_each_tile(p, [&](const fg_unit_pair &pair, int, int) {
        const int row = pair.units[side].channel;
        for_each_pass(p.scheme, [&](int, int plane) {
            for_each_slab(p, pair, [&](const fg_slab &slab, int channel) {
                for (unsigned shifts = slab.shifts[side]; shifts; shifts &= shifts - 1)
                    ring.fill(p.weights, channel, row, slab.taps[side][__ffs(shifts) - 1], plane, 0);
            });
        });
    });
}

template <int Planes>
__device__ void store_units(const Problem &p, uint32_t shared) {
    for (Ring first = staging_ring(shared, 0); first.lap == 0; first.advance())
        ptx::barrier_arrive(first.empty());
    for_each_tile(p, [&](const fg_unit_pair &pair, int image, int turn) {
#pragma unroll 1
        for (int side = 0; side < FG_TILE_UNITS; side++) {
            const fg_unit unit = pair.units[side];
            Ring ring = staging_ring(shared, side), next_user = ring;
            ring.lap = turn * Planes % 2;
            auto free_slot = [&](int piece) {
                if (piece == (Planes - 1) * piece_count)
                    next_user = staging_ring(shared, 1 - side);
                ptx::barrier_arrive(next_user.empty());
                next_user.advance();
            };
#pragma unroll 1
            for (int piece = 0; piece < Planes * piece_count; piece++, ring.advance()) {
                const int column = piece / Planes * piece_columns;
                ring.await();
                if (is_inside(p, unit))
                    ptx::tma_store(ring.slot(), p.out[unit.phase], unit.channel,
                                   image + (column & (p.images - 1)),
                                   unit.x + column * p.plan.pixels / FG_TILE_COLUMNS, unit.y, piece % Planes);
                ptx::tma_wait_read<1>();
                if (piece > 0)
                    free_slot(piece - 1);
            }
            ptx::tma_wait_read<0>();
            free_slot(Planes * piece_count - 1);
        }
    });
    ptx::tma_wait_written();
}

// A consumer's products.
struct MainLoop {
    const Problem &p;
    Ring slabs, weights;
    uint32_t held_weights = 0, held_slab = 0; // `empty` barriers of what the products in flight still read
    int started;                              // whether `sums` holds any of this tile's products
    float sums[sum_count];

    __device__ void hold(uint32_t weights_barrier, uint32_t slab_barrier) {
        arrive_for_warp(held_weights);
        arrive_for_warp(held_slab);
        held_weights = weights_barrier;
        held_slab = slab_barrier;
    }

    __device__ void drain() {
        ptx::wgmma_wait<0>();
        hold(0, 0);
    }

    __device__ void multiply_slab(unsigned shifts) {
        slabs.await();
        if (!shifts) { // Holding on to an earlier slab while passing this one by could stop the ring.
            drain();
            arrive_for_warp(slabs.empty());
        }
        while (shifts) {
            const uint64_t a = ptx::wgmma_operand(weights.slot());
            const uint64_t b =
                ptx::wgmma_operand(slabs.slot() + (__ffs(shifts) - 1) * p.images * column_bytes);
            shifts &= shifts - 1;
            weights.await();
            ptx::wgmma_fence();
#pragma unroll
            for (int k = 0; k < column_bytes; k += step_bytes)
                ptx::wgmma(sums, a + k / 16, b + k / 16, started | k);
            ptx::wgmma_commit();
            started = 1;
            ptx::wgmma_wait<1>();
            hold(weights.empty(), shifts ? 0 : slabs.empty());
            weights.advance();
        }
        slabs.advance();
    }

    __device__ void multiply_unit(const fg_unit_pair &pair, int side) {
        started = 0;
        for_each_pass(p.scheme, [&](int, int) {
            for_each_slab(p, pair, [&](const fg_slab &slab, int) { multiply_slab(slab.shifts[side]); });
            drain();
            ptx::wgmma_pin(sums);
        });
    }
};

// A consumer's epilogue for one unit. Pair i of a piece holds channel 8 (i % 2) + lane / 4 of the warp's 16,
// in columns 8 (i / 2) + 2 (lane % 4) and the next.
template <fg_scheme Out>
struct Epilogue {
    static constexpr int planes = Out == FG_SCHEME_HALF ? 1 : 2;
    const Problem &p;
    const int image;
    const bool inside; // a unit outside the map has no products, and its sums are left over from another
    Ring staging;
    const int warp = threadIdx.x / warp_size % warpgroup_warps, lane = threadIdx.x % warp_size;
    float multipliers[2] = {}, biases[2] = {};

    __device__ Epilogue(const Problem &p, fg_unit unit, int image, Ring ring, int turn)
        : p(p), image(image), inside(is_inside(p, unit)), staging(ring) {
        staging.lap = turn * planes % 2;
#pragma unroll
        for (int i = 0; i < 2; i++) {
            int channel = unit.channel + 16 * warp + 8 * i + lane / 4;
            if (channel < p.out_pitch) {
                multipliers[i] = p.multipliers[channel] * fg_high_share(p.scheme);
                biases[i] = p.biases[channel];
            }
        }
    }

    // Float16 magnitudes order as their bits do.
    template <bool Relu>
    __device__ void flag_out_of_range(const uint32_t (&high)[piece_pairs], int piece) const {
        constexpr uint32_t magnitudes = Relu ? ~0u : 0x7fff7fff;
        const uint32_t limit = bits_of(__float2half2_rn(activation_limit(Out)));
        uint32_t peak = limit;
#pragma unroll
        for (int i = 0; i < piece_pairs; i += 2)
            peak = __vimax3_u16x2(peak, high[i] & magnitudes, high[i + 1] & magnitudes);
        if (__builtin_expect(peak == limit || !inside, true))
            return;
        uint32_t over = 0; // bit 16 c + j: column 8 j + c from this lane's first
#pragma unroll
        for (int i = 0; i < piece_pairs; i++)
            over |= __hgt2_mask(__habs2(halves_of(high[i])), halves_of(limit)) & 0x10001u << i / 2;
#pragma unroll 1
        for (; over; over &= over - 1) {
            int bit = __ffs(over) - 1,
                column = piece * piece_columns + bit % 16 * 8 + lane % 4 * 2 + bit / 16;
            p.flags[image + (column & (p.images - 1))] = 1;
        }
    }

    __device__ void stage(const uint32_t (&pairs)[piece_pairs]) {
        int chunk = (2 * warp + lane / 8 % 2) ^ (lane % 8);
        uint32_t row = staging.slot() + (lane / 16 * 8 + lane % 8) * column_bytes + chunk * 16;
        ptx::barrier_wait(staging.empty(), staging.lap);
#pragma unroll
        for (int i = 0; i < piece_pairs; i += 4)
            ptx::store_transposed(row + i * 4 * column_bytes, pairs[i], pairs[i + 1], pairs[i + 2],
                                  pairs[i + 3]);
        ptx::fence_async();
        __syncwarp();
        arrive_for_warp(staging.full());
        staging.advance();
    }

    template <bool Relu>
    __device__ Parts round(const float *sums, int row) const {
        float first = fmaf(sums[0], multipliers[row], biases[row]);
        float second = fmaf(sums[1], multipliers[row], biases[row]);
        if (Relu && Out == FG_SCHEME_HALF)
            return {ptx::round_positive(first, second), 0};
        return Relu ? round_pair(Out, false, fmaxf(first, 0), fmaxf(second, 0))
                    : round_pair(Out, false, activate_slope(first, p.slope), activate_slope(second, p.slope));
    }

    template <bool Relu>
    __device__ void finish(const float (&sums)[sum_count]) {
#pragma unroll
        for (int piece = 0; piece < piece_count; piece++) {
            uint32_t high[piece_pairs], corrections[piece_pairs];
#pragma unroll
            for (int i = 0; i < piece_pairs; i++) {
                Parts parts = round<Relu>(sums + 2 * (piece * piece_pairs + i), i % 2);
                high[i] = parts.high;
                corrections[i] = parts.correction;
            }
            stage(high);
            if (planes > 1)
                stage(corrections);
            flag_out_of_range<Relu>(high, piece);
        }
    }
};

template <fg_scheme Out>
__global__ __launch_bounds__(thread_count, 1) void conv_sm90(const __grid_constant__ Problem p) {
    extern __shared__ __align__(swizzle_bytes) uint8_t memory[];
    const uint32_t shared = ptx::shared_address(memory);
    const int warp = warp_index();

    if (threadIdx.x == 0) {
        slab_ring(p, shared).init(1, FG_TILE_UNITS * warpgroup_warps);
        for (int i = 0; i < FG_TILE_UNITS; i++) {
            weight_ring(p, shared, i).init(1, warpgroup_warps);
            staging_ring(shared, i).init(warpgroup_warps, 1);
        }
        ptx::fence_async();
    }
    __syncthreads();
    ptx::let_next_kernel_start();

    if (warp < warpgroup_warps) {
        ptx::registers_lower<56>();
        if (threadIdx.x % warp_size > 0)
            return;
        if (warp == 0)
            produce_slabs(p, slab_ring(p, shared));
        else if (warp <= FG_TILE_UNITS)
            produce_weights(p, weight_ring(p, shared, warp - 1), warp - 1);
        else
            store_units<Epilogue<Out>::planes>(p, shared);
    } else {
        ptx::registers_raise<224>();
        const int side = warp / warpgroup_warps - 1;
        MainLoop main_loop = {p, slab_ring(p, shared), weight_ring(p, shared, side)};
        for_each_tile(p, [&](const fg_unit_pair &pair, int image, int turn) {
            Epilogue<Out> epilogue(p, pair.units[side], image, staging_ring(shared, side), turn);
            main_loop.multiply_unit(pair, side);
            if (p.slope == 0)
                epilogue.template finish<true>(main_loop.sums);
            else
                epilogue.template finish<false>(main_loop.sums);
        });
    }
}

} // namespace

cudaError_t fg_cuda_prepare_conv_sm90() {
    if (!map_encoder())
        return cudaErrorSymbolNotFound;
    return prepare_kernels(shared_bytes, conv_sm90<FG_SCHEME_HALF>, conv_sm90<FG_SCHEME_PAIRED>,
                           conv_sm90<FG_SCHEME_SPLIT>);
}

cudaError_t fg_cuda_conv_sm90(const fg_tensor_call *call, fg_launch launch) {
    const fg_packed &packed = call->packed;
    const fg_tile_plan &plan = call->tiles;
    Problem p = {};
    p.plan = plan;
    p.multipliers = packed.multipliers;
    p.biases = packed.biases;
    p.flags = launch.flags;
    p.slope = fg_slope_of(call->epilogue.steps.activation);
    p.scheme = call->in.format;
    p.count = launch.count;
    p.channel_blocks = FG_CEIL_DIV(packed.pitch, FG_TILE_CHANNELS);
    p.out_pitch = packed.rows;
    p.images = FG_TILE_COLUMNS / plan.pixels;
    p.slab_bytes = fg_slab_bytes(plan.pixels, plan.halo);
    constexpr int ring_bytes = barriers_offset - staging_bytes,
                  weight_stage_bytes = FG_TILE_UNITS * weight_bytes;
    p.slab_stages = (ring_bytes - min_weight_stages * weight_stage_bytes) / p.slab_bytes;
    p.weight_stages = FG_MIN((ring_bytes - p.slab_stages * p.slab_bytes) / weight_stage_bytes, max_stages);
    p.out_height = call->conv.out.height;

    CUDA_TRY(encode_weights(p.weights, packed, FG_TILE_CHANNELS));
    CUDA_TRY(encode_planes(p.in, call->in, call->conv.in, p.count, 0, 1, p.images, plan.pixels + plan.halo));
    int phases = fg_axis_x(&call->conv).phases, piece_images = FG_MIN(p.images, piece_columns);
    for (int phase = 0; phase < phases; phase++) {
        p.out_widths[phase] = fg_phase_size(fg_axis_x(&call->conv), phase);
        CUDA_TRY(encode_planes(p.out[phase], call->epilogue.out, call->conv.out, p.count, phase, phases,
                               piece_images, piece_columns / piece_images));
    }
    auto kernel = call->epilogue.out.format == FG_SCHEME_HALF     ? conv_sm90<FG_SCHEME_HALF>
                  : call->epilogue.out.format == FG_SCHEME_PAIRED ? conv_sm90<FG_SCHEME_PAIRED>
                                                                  : conv_sm90<FG_SCHEME_SPLIT>;
    return launch_kernel<Start::early>(kernel, plan.block_count, thread_count, shared_bytes, launch.stream,
                                       p);
}
