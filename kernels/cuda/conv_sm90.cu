// Convolutions and transposed convolutions on Hopper: wgmma, TMA and one persistent block per multiprocessor.
//
// GEMM     M = 64 output channels (the weights), N = 256 columns (pixels x images), K = 64 input channels of one
//          tap. tiles.h defines units, slabs, jobs and tiles; the kernel only walks those tables.
// Layout   A slab is [pixel][image][64 channels]: 128 swizzled bytes a column. A tap that reads s pixels further
//          along is the same slab s * images columns later, so one load serves every tap of an input row.
//          TMA fills what lies outside the map with zeros, and clips the stores.
// Passes   A tile sums its scheme's corrections first and the high parts last: the tensor cores truncate, and
//          the FP8 ones keep fewer bits, so small terms must not be added to a large sum.
// Warps    Warpgroup 0 produces: warp 0 loads slabs, warps 1 and 2 the weights of one consumer each.
//          Warpgroups 1 and 2 consume one unit each. They share nothing but the slabs and drift apart, so
//          one multiplies while the other stores.
// Rings    A slot's `full` barrier is completed by TMA. Its `empty` barrier takes one arrival from each warp
//          that reads it, once that warp's products on the slot have finished.
// Output   Scaled, activated and rounded in registers, then transposed to [column][64 channels] and stored by
//          TMA in pieces of 64 columns, through two staging buffers per consumer.

#include "cuda/launch.cuh"
#include "cuda/phases.h"
#include "cuda/ptx.cuh"
#include "cuda/rounding.cuh"

#include <cudaTypedefs.h>

namespace {

constexpr int warpgroup_size = 128, warpgroup_warps = warpgroup_size / warp_size;
constexpr int thread_count = (1 + FG_TILE_UNITS) * warpgroup_size;
constexpr int sum_count = FG_TILE_CHANNELS * FG_TILE_COLUMNS / warpgroup_size;
constexpr int column_bytes = FG_TILE_CHANNELS * 2, step_bytes = 32;

constexpr int max_slab_stages = 4, weight_stages = 4, staging_stages = 2;
constexpr int weight_bytes = FG_TILE_CHANNELS * column_bytes;
constexpr int piece_columns = 64, piece_bytes = piece_columns * column_bytes;
constexpr int piece_pairs = sum_count / 2 / (FG_TILE_COLUMNS / piece_columns);

constexpr int swizzle_bytes = 1024, slot_barrier_bytes = 16;
constexpr int weights_offset = FG_TILE_SLAB_RING_BYTES;
constexpr int staging_offset = weights_offset + FG_TILE_UNITS * weight_stages * weight_bytes;
constexpr int barriers_offset = staging_offset + FG_TILE_UNITS * staging_stages * piece_bytes;
constexpr int shared_bytes =
    swizzle_bytes + barriers_offset + (max_slab_stages + FG_TILE_UNITS * weight_stages) * slot_barrier_bytes;
static_assert(shared_bytes <= 227 << 10, "a block of sm_90 has 227 KiB");

struct Problem {
    CUtensorMap in, weights, out[FG_TILE_MAX_PHASES];
    fg_tile_plan plan;
    const float *multipliers, *biases;
    uint8_t *flags;
    float slope;
    fg_scheme scheme; // of the input
    int count, channel_blocks, out_pitch;
    int images, slab_bytes, slab_stages;
};

// One thread's place in a ring of slots.
struct Ring {
    uint32_t slots, barriers;
    int slot_bytes, stages;
    int stage = 0;
    uint32_t lap = 0;

    __device__ uint32_t slot() const {
        return slots + stage * slot_bytes;
    }
    __device__ uint32_t full() const {
        return barriers + stage * slot_barrier_bytes;
    }
    __device__ uint32_t empty() const {
        return full() + slot_barrier_bytes / 2;
    }
    __device__ void advance() {
        if (++stage == stages) {
            stage = 0;
            lap ^= 1;
        }
    }
    __device__ void init(int readers) {
        for (int i = 0; i < stages; i++, advance()) {
            ptx::barrier_init(full(), 1);
            ptx::barrier_init(empty(), readers);
        }
    }
    __device__ void fill(const CUtensorMap &map, int c0, int c1, int c2, int c3, int c4) {
        ptx::barrier_wait(empty(), lap ^ 1);
        ptx::barrier_arrive_expecting(full(), slot_bytes);
        ptx::tma_load(slot(), map, full(), c0, c1, c2, c3, c4);
        advance();
    }
    __device__ void await() const {
        ptx::barrier_wait(full(), lap);
    }
};

__device__ Ring slab_ring(const Problem &p, uint32_t shared) {
    return {shared, shared + barriers_offset, p.slab_bytes, p.slab_stages};
}

__device__ Ring weight_ring(uint32_t shared, int side) {
    return {shared + weights_offset + side * weight_stages * weight_bytes,
            shared + barriers_offset + (max_slab_stages + side * weight_stages) * slot_barrier_bytes,
            weight_bytes, weight_stages};
}

template <typename Visit>
__device__ void for_each_tile(const Problem &p, Visit visit) {
    for (int i = p.plan.starts[blockIdx.x], end = p.plan.starts[blockIdx.x + 1]; i < end; i++) {
        fg_tile tile = p.plan.tiles[i];
        if (tile.image < p.count)
            visit(p.plan.jobs[tile.job], tile.image);
    }
}

// Producers and consumers must agree on this order.
template <typename Visit>
__device__ void for_each_slab(const Problem &p, const fg_job &job, Visit visit) {
    const fg_slab *first = p.plan.slabs + job.first_slab, *end = first + job.slab_count;
    for (int block = 0; block < p.channel_blocks; block++)
        for (const fg_slab *slab = first; slab < end; slab++)
            visit(*slab, block * FG_TILE_CHANNELS);
}

// Calls visit(plane of the input, plane of the weights, whether they are FP8).
template <typename Visit>
__device__ void for_each_pass(const Problem &p, Visit visit) {
    if (p.scheme == FG_SCHEME_FP8)
        visit(1, FG_SCHEME_FP8, std::true_type{});
#pragma unroll 1
    for (int pass = p.scheme == FG_SCHEME_SPLIT ? 2 : 0; pass >= 0; pass--)
        visit(pass == 2, pass == 1 ? FG_SCHEME_SPLIT : 0, std::false_type{});
}

__device__ void produce_slabs(const Problem &p, Ring ring) {
    for_each_tile(p, [&](const fg_job &job, int image) {
        for_each_pass(p, [&](int plane, int, auto) {
            for_each_slab(p, job, [&](const fg_slab &slab, int channel) {
                ring.fill(p.in, channel, image, slab.x, slab.y, plane);
            });
        });
    });
}

__device__ void produce_weights(const Problem &p, Ring ring, int side) {
    for_each_tile(p, [&](const fg_job &job, int) {
        int row = job.units[side].channel;
        for_each_pass(p, [&](int, int plane, auto) {
            for_each_slab(p, job, [&](const fg_slab &slab, int channel) {
                for (unsigned shifts = slab.shifts[side]; shifts; shifts &= shifts - 1)
                    ring.fill(p.weights, channel, row, slab.taps[side][__ffs(shifts) - 1], plane, 0);
            });
        });
    });
}

template <fg_scheme Out>
struct Consumer {
    const Problem &p;
    const int side;
    Ring slabs, weights;
    const uint32_t staging;
    const int warp = threadIdx.x / warp_size % warpgroup_warps, lane = threadIdx.x % warp_size;
    const bool leader = threadIdx.x % warpgroup_size == 0;
    uint32_t held_weights = 0, held_slab = 0; // `empty` barriers of what the products in flight still read
    bool started; // whether `sums` holds any of this tile's products
    float sums[sum_count];

    __device__ void release(uint32_t barrier) const {
        if (barrier && lane == 0)
            ptx::barrier_arrive(barrier);
    }

    __device__ void hold(uint32_t weights_barrier, uint32_t slab_barrier) {
        release(held_weights);
        release(held_slab);
        held_weights = weights_barrier;
        held_slab = slab_barrier;
    }

    __device__ void drain() {
        ptx::wgmma_wait<0>();
        hold(0, 0);
    }

    template <bool Fp8>
    __device__ void multiply(unsigned shifts) {
        slabs.await();
        if (!shifts) { // Holding on to an earlier slab while passing this one by could stop the ring.
            drain();
            release(slabs.empty());
        }
        while (shifts) {
            uint64_t a = ptx::wgmma_operand(weights.slot());
            uint64_t b = ptx::wgmma_operand(slabs.slot() + (__ffs(shifts) - 1) * p.images * column_bytes);
            shifts &= shifts - 1;
            weights.await();
            ptx::wgmma_fence();
#pragma unroll
            for (int k = 0; k < column_bytes; k += step_bytes)
                ptx::wgmma<Fp8>(sums, a + k / 16, b + k / 16, started || k > 0);
            started = true;
            ptx::wgmma_commit();
            ptx::wgmma_wait<1>();
            hold(weights.empty(), shifts ? 0 : slabs.empty());
            weights.advance();
        }
        slabs.advance();
    }

    // Pair i of a piece holds channel 8 (i % 2) + lane / 4 of this warp's 16, in two neighbouring columns.
    __device__ int column_of(int pair) const {
        return pair / 2 * 8 + lane % 4 * 2;
    }

    __device__ void flag_out_of_range(const uint32_t (&high)[piece_pairs], int first_column, int image) const {
        __half2 peak = __habs2(halves_of(high[0]));
#pragma unroll
        for (int i = 1; i < piece_pairs; i++)
            peak = __hmax2(peak, __habs2(halves_of(high[i])));
        const __half2 limit = __float2half2_rn(activation_limit(Out));
        if (__hble2(peak, limit))
            return;
#pragma unroll
        for (int i = 0; i < piece_pairs; i++) {
            unsigned over = __hgt2_mask(__habs2(halves_of(high[i])), limit);
            uint8_t *flags = p.flags + image + ((first_column + column_of(i)) & (p.images - 1));
            if (over & 0xffff)
                flags[0] = 1;
            if (over >> 16)
                flags[1] = 1;
        }
    }

    // Before the barrier the leader sees the previous piece leave, which frees the buffer for the next one.
    __device__ void store_piece(const uint32_t (&pairs)[piece_pairs], int stage, fg_unit unit, int image,
                                int first_column, int plane) const {
        uint32_t buffer = staging + stage % staging_stages * piece_bytes;
        int chunk = (2 * warp + lane / 8 % 2) ^ (lane % 8);
        uint32_t row = buffer + (lane / 16 * 8 + lane % 8) * column_bytes + chunk * 16;
#pragma unroll
        for (int i = 0; i < piece_pairs; i += 4)
            ptx::store_transposed(row + i * 4 * column_bytes, pairs[i], pairs[i + 1], pairs[i + 2], pairs[i + 3]);
        ptx::fence_async();
        if (leader)
            ptx::tma_wait_read<staging_stages - 2>();
        ptx::warpgroup_sync(1 + side);
        if (leader)
            ptx::tma_store(buffer, p.out[unit.phase], unit.channel, image + (first_column & (p.images - 1)),
                           unit.x + first_column * p.plan.pixels / FG_TILE_COLUMNS, unit.y, plane);
    }

    __device__ void run_tile(const fg_job &job, int image) {
        const fg_unit unit = job.units[side];
        float multipliers[2] = {}, biases[2] = {};
#pragma unroll
        for (int i = 0; i < 2; i++) {
            int channel = unit.channel + 16 * warp + 8 * i + lane / 4;
            if (unit.channel >= 0 && channel < p.out_pitch) {
                multipliers[i] = p.multipliers[channel];
                biases[i] = p.biases[channel];
            }
        }

        started = false;
        for_each_pass(p, [&](int, int, auto fp8) {
            for_each_slab(p, job, [&](const fg_slab &slab, int) { multiply<fp8.value>(slab.shifts[side]); });
            drain();
            ptx::wgmma_pin(sums);
        });
        if (unit.channel < 0)
            return;
        if (!started) { // Every tap saw only padding.
#pragma unroll
            for (float &sum : sums)
                sum = 0;
        }

        constexpr int planes = Out == FG_SCHEME_HALF ? 1 : 2;
#pragma unroll
        for (int piece = 0; piece < FG_TILE_COLUMNS / piece_columns; piece++) {
            uint32_t pairs[2][piece_pairs];
#pragma unroll
            for (int i = 0; i < piece_pairs; i++) {
                const float *sum = sums + 2 * (piece * piece_pairs + i);
                Parts parts =
                    round_pair(Out, false, scale_and_activate(sum[0], multipliers[i % 2], biases[i % 2], p.slope),
                               scale_and_activate(sum[1], multipliers[i % 2], biases[i % 2], p.slope));
                pairs[0][i] = parts.high;
                pairs[1][i] = parts.correction;
            }
            flag_out_of_range(pairs[0], piece * piece_columns, image);
#pragma unroll
            for (int plane = 0; plane < planes; plane++)
                store_piece(pairs[plane], piece * planes + plane, unit, image, piece * piece_columns, plane);
        }
    }
};

template <fg_scheme Out>
__global__ __launch_bounds__(thread_count, 1) void conv_sm90(const __grid_constant__ Problem p) {
    extern __shared__ uint8_t memory[];
    const uint32_t shared = FG_ROUND_UP(ptx::shared_address(memory), swizzle_bytes);
    const int warp = __shfl_sync(whole_warp, threadIdx.x / warp_size, 0); // tells the compiler it is uniform

    if (threadIdx.x == 0) {
        slab_ring(p, shared).init(FG_TILE_UNITS * warpgroup_warps);
        for (int side = 0; side < FG_TILE_UNITS; side++)
            weight_ring(shared, side).init(warpgroup_warps);
        ptx::fence_async();
    }
    __syncthreads();

    if (warp < warpgroup_warps) {
        ptx::registers_lower<40>();
        if (threadIdx.x == 0)
            produce_slabs(p, slab_ring(p, shared));
        else if (threadIdx.x % warp_size == 0 && warp <= FG_TILE_UNITS)
            produce_weights(p, weight_ring(shared, warp - 1), warp - 1);
    } else {
        ptx::registers_raise<232>();
        const int side = warp / warpgroup_warps - 1;
        Consumer<Out> consumer = {p, side, slab_ring(p, shared), weight_ring(shared, side),
                                  shared + staging_offset + side * staging_stages * piece_bytes};
        for_each_tile(p, [&](const fg_job &job, int image) { consumer.run_tile(job, image); });
        if (consumer.leader)
            ptx::tma_wait_written();
    }
}

// The driver's function, found through the runtime so that the program does not link libcuda.
PFN_cuTensorMapEncodeTiled_v12000 map_encoder() {
    static void *const function = [] {
        void *found = nullptr;
#if CUDART_VERSION >= 12050
        cudaError_t result =
            cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault);
#else
        cudaError_t result = cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &found, cudaEnableDefault);
#endif
        return result == cudaSuccess ? found : nullptr;
    }();
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

struct Dimension {
    int size;
    size_t stride; // in elements
    int box;
};

// A map of 16-bit elements whose innermost dimension is `channels`, 64 to a box.
cudaError_t encode_map(CUtensorMap &map, uint16_t *data, int channels, const Dimension (&outer)[4]) {
    cuuint64_t sizes[5] = {static_cast<cuuint64_t>(channels)}, strides[4];
    cuuint32_t box[5] = {FG_TILE_CHANNELS}, steps[5] = {1, 1, 1, 1, 1};
    for (int i = 0; i < 4; i++) {
        sizes[i + 1] = outer[i].size;
        strides[i] = outer[i].stride * sizeof(uint16_t);
        box[i + 1] = outer[i].box;
    }
    CUresult result = map_encoder()(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 5, data, sizes, strides, box, steps,
                                    CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                    CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

// Every `phases`-th column of a feature map from column `phase` on, as (channel, image, x, y, plane).
cudaError_t encode_planes(CUtensorMap &map, fg_planes planes, fg_shape shape, int count, int phase, int phases,
                          int box_images, int box_pixels) {
    size_t pitch = fg_pitch(shape.channels), row = shape.width * pitch;
    return encode_map(map, planes.data + phase * pitch, static_cast<int>(pitch),
                      {{count, shape.height * row, box_images},
                       {FG_PARTS(shape.width - phase, phases), phases * pitch, box_pixels},
                       {shape.height, row, 1},
                       {2, planes.plane_size, 1}});
}

} // namespace

cudaError_t fg_cuda_prepare_conv_sm90() {
    if (!map_encoder())
        return cudaErrorSymbolNotFound;
    return prepare_kernels(shared_bytes, conv_sm90<FG_SCHEME_HALF>, conv_sm90<FG_SCHEME_FP8>,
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
    p.slope = call->slope;
    p.scheme = call->in.scheme;
    p.count = launch.count;
    p.channel_blocks = FG_PARTS(packed.pitch, FG_TILE_CHANNELS);
    p.out_pitch = packed.rows;
    p.images = FG_TILE_COLUMNS / plan.pixels;
    p.slab_bytes = fg_slab_bytes(plan.pixels, plan.halo);
    p.slab_stages = FG_TILE_SLAB_RING_BYTES / p.slab_bytes;

    size_t plane_size = fg_packed_plane_size(packed);
    CUDA_TRY(encode_map(p.weights, packed.weights, packed.pitch,
                        {{packed.rows, static_cast<size_t>(packed.pitch), FG_TILE_CHANNELS},
                         {packed.taps, plane_size / packed.taps, 1},
                         {FG_SCHEME_COUNT, plane_size, 1},
                         {1, plane_size, 1}}));
    CUDA_TRY(encode_planes(p.in, call->in, call->layer.in, p.count, 0, 1, p.images, plan.pixels + plan.halo));
    int phases = fg_axis_x(&call->layer).phases, piece_images = FG_MIN(p.images, piece_columns);
    for (int phase = 0; phase < phases; phase++)
        CUDA_TRY(encode_planes(p.out[phase], call->out, call->layer.out, p.count, phase, phases, piece_images,
                               piece_columns / piece_images));

    auto kernel = call->out.scheme == FG_SCHEME_HALF  ? conv_sm90<FG_SCHEME_HALF>
                  : call->out.scheme == FG_SCHEME_FP8 ? conv_sm90<FG_SCHEME_FP8>
                                                      : conv_sm90<FG_SCHEME_SPLIT>;
    return launch_kernel(kernel, plan.block_count, thread_count, shared_bytes, launch.stream, p);
}
