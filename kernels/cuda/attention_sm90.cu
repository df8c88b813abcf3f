// Attention with short keys on Hopper, without storing the scores.
//
// Layout  A first kernel rounds the keys and values to float16 parts, and stores them in slots of 64 keys as
//         the tensor cores read them: [matrix][block of columns][slot][plane], and then [depth / 8][key][8]
//         and [key / 8][column][8]. One copy brings a slot into shared memory.
// Warps   A warpgroup takes 64 queries and up to 96 columns of the values through all keys, with the weights
//         in registers. It waits for its products, and the others compute weights meanwhile. The block's
//         first thread also starts the copies.

#include "cuda/attention.cuh"
#include "cuda/sm90.cuh"

namespace {

constexpr int slot_keys = 64, group_queries = 64, step = 16, vector = 8;
constexpr int max_operands = 128; // the depth and the columns together, as the registers allow
constexpr int stage_count = 5, slots_ahead = 3;

// The registers allow four warpgroups with one plane, as two blocks, and three with two.
__host__ __device__ constexpr int groups_for(int planes) {
    return planes + 1;
}

struct Sizes {
    int depth, columns, column_blocks, slots;

    explicit Sizes(const fg_node &node)
        : depth(FG_ROUND_UP(node.depth, 2 * step)),
          column_blocks(FG_CEIL_DIV(node.out.channels, max_operands - depth)),
          slots(FG_CEIL_DIV(node.length, slot_keys)) {
        columns = FG_ROUND_UP(FG_CEIL_DIV(node.out.channels, column_blocks), 32);
    }

    __host__ __device__ int plane_vectors() const {
        return (depth + columns) * slot_keys / vector;
    }
};

using Problem = AttentionProblem<Sizes>;

// A block for each slot.
template <int Planes>
__global__ void round_operands(const __grid_constant__ Problem p) {
    const Sizes &sizes = p.sizes;
    const int first_key = blockIdx.x % sizes.slots * slot_keys, part = blockIdx.x / sizes.slots,
              key_vectors = sizes.depth * slot_keys / vector;
    uint4 *to = p.packed + static_cast<size_t>(blockIdx.x) * Planes * sizes.plane_vectors();
    for (int i = threadIdx.x; i < sizes.plane_vectors(); i += item_threads) {
        const bool is_key = i < key_vectors;
        const int summed =
            is_key ? i / slot_keys * vector : first_key + (i - key_vectors) / sizes.columns * vector;
        const int other =
            is_key ? first_key + i % slot_keys
                   : part % sizes.column_blocks * sizes.columns + (i - key_vectors) % sizes.columns;
        Matrix from(p.call, is_key ? FG_OPERAND_B : FG_OPERAND_C, part / sizes.column_blocks, p.flags);
        Fragment<Planes> parts;
        UNROLLED_FOR (int k = 0; k < 4; k++)
            parts.set(k, from.pair(summed + 2 * k, other));
        from.flag_if_out_of_range();
        UNROLLED_FOR (int plane = 0; plane < Planes; plane++) {
            const auto &words = parts.registers[plane];
            to[plane * sizes.plane_vectors() + i] = {words[0], words[1], words[2], words[3]};
        }
    }
}

// Starts sums = a * b, plus the old sums if `add`. a(plane, step) gives registers or a descriptor. The
// corrections come first, as the tensor cores truncate.
template <int Planes, int Steps, int Count, typename Operand>
__device__ __forceinline__ void multiply(float (&sums)[Count], Operand a, uint32_t b, int plane_bytes,
                                         bool add) {
    ptx::wgmma_fence();
    UNROLLED_FOR (int product = 2 * Planes - 2; product >= 0; product--)
        UNROLLED_FOR (int k = 0; k < Steps; k++, add = true)
            ptx::wgmma(sums, a(product / 2, k),
                       ptx::wgmma_unswizzled_operand(b, 2 * Count) +
                           (product % 2 * plane_bytes + k * 2 * Count * step_bytes) / 16,
                       add);
    ptx::wgmma_commit();
}

// Leaves a warpgroup's queries in shared memory as [plane][depth / 8][query][8].
template <int Planes, int Depth>
__device__ __forceinline__ void stage_queries(Matrix from, int first_query, uint32_t *to) {
    const int row = threadIdx.x % warpgroup_size / warp_size * 16 + threadIdx.x % warp_size / 4;
    UNROLLED_FOR (int i = 0; i < 2 * Depth / vector; i++) {
        const Parts parts = from.pair(i / 2 * vector + threadIdx.x % 4 * 2,
                                      first_query + i % 2 * 8 + threadIdx.x % warp_size / 4);
        const int at = (i / 2 * group_queries + row + i % 2 * 8) * 4 + threadIdx.x % 4;
        to[at] = parts.high;
        if (Planes > 1)
            to[at + group_queries * Depth / 2] = parts.correction;
    }
    from.flag_if_out_of_range();
    ptx::fence_async();
    __syncthreads();
}

template <int Planes, int Depth, int Columns>
__global__ __launch_bounds__(groups_for(Planes) * warpgroup_size,
                             3 - Planes) void attention_sm90(const __grid_constant__ Problem p) {
    constexpr int key_bytes = Depth * slot_keys * 2, plane_bytes = key_bytes + Columns * slot_keys * 2,
                  slot_bytes = Planes * plane_bytes, query_bytes = group_queries * Depth * 2,
                  queries = groups_for(Planes) * group_queries;
    extern __shared__ __align__(128) uint8_t memory[];
    __shared__ __align__(16) uint8_t barriers[stage_count * slot_barrier_bytes];
    const fg_node &node = p.call.node;
    const int query_blocks = FG_CEIL_DIV(node.out.width, queries), part = blockIdx.x / query_blocks,
              matrix = part / p.sizes.column_blocks,
              first_query = blockIdx.x % query_blocks * queries + threadIdx.x / warp_size * 16;
    auto ring_at_slot = [&](unsigned slot) {
        return Ring{
            ptx::shared_address(memory),          ptx::shared_address(barriers), slot_bytes, stage_count,
            static_cast<int>(slot % stage_count), slot / stage_count % 2};
    };
    auto load = [&](int slot) {
        if (threadIdx.x > 0 || slot >= p.sizes.slots)
            return;
        const Ring ring = ring_at_slot(slot);
        ring.expect(slot_bytes);
        ptx::bulk_load(ring.slot(),
                       p.packed +
                           (static_cast<size_t>(part) * p.sizes.slots + slot) * (slot_bytes / sizeof(uint4)),
                       slot_bytes, ring.full());
    };
    if (threadIdx.x == 0) {
        ring_at_slot(0).init(1, groups_for(Planes) * warpgroup_warps);
        ptx::fence_async();
    }
    __syncthreads();
    for (int slot = 0; slot < slots_ahead; slot++)
        load(slot);

    uint8_t *const staged =
        memory + stage_count * slot_bytes + warp_index() / warpgroup_warps * Planes * query_bytes;
    stage_queries<Planes, Depth>(Matrix(p.call, FG_OPERAND_A, matrix, p.flags), first_query,
                                 reinterpret_cast<uint32_t *>(staged));
    auto query = [&](int plane, int k) {
        return ptx::wgmma_unswizzled_operand(ptx::shared_address(staged), group_queries) +
               (plane * query_bytes + k * group_queries * step_bytes) / 16;
    };
    Softmax<Columns / 2> rows;
    float scores[slot_keys / 2];
    ring_at_slot(0).await();
    multiply<Planes, Depth / step>(scores, query, ring_at_slot(0).slot(), plane_bytes, false);
    ptx::wgmma_wait<0>();
#pragma unroll 1
    for (int slot = 0; slot < p.sizes.slots; slot++) {
        const Ring ring = ring_at_slot(slot), next = ring_at_slot(min(slot + 1, p.sizes.slots - 1));
        Fragment<Planes> weights[slot_keys / step];
        load(slot + slots_ahead);
        __syncwarp();
        ptx::wgmma_pin(scores);
        rows.take(scores, node.length - slot * slot_keys, slot == 0, weights);
        ptx::wgmma_pin(rows.sums);
        next.await();
        multiply<Planes, slot_keys / step>(
            rows.sums, [&](int plane, int k) -> auto & { return weights[k].registers[plane]; },
            ring.slot() + key_bytes, plane_bytes, true);
        multiply<Planes, Depth / step>(scores, query, next.slot(), plane_bytes, false);
        ptx::wgmma_wait<0>();
        ptx::wgmma_pin(rows.sums);
        arrive_for_warp(ring.empty());
    }
    rows.store(p, matrix, first_query, part % p.sizes.column_blocks * Columns);
}

template <int Planes, int Depth>
auto kernel_for(int columns) {
    return columns == 32   ? attention_sm90<Planes, Depth, 32>
           : columns == 64 ? attention_sm90<Planes, Depth, 64>
                           : attention_sm90<Planes, Depth, max_operands - Depth>;
}

template <int Planes>
cudaError_t run(const Problem &p, cudaStream_t stream) {
    const Sizes &sizes = p.sizes;
    const int parts = p.matrices * sizes.column_blocks,
              bytes = Planes * (stage_count * sizes.plane_vectors() * sizeof(uint4) +
                                groups_for(Planes) * group_queries * sizes.depth * 2);
    auto kernel = sizes.depth == 32 ? kernel_for<Planes, 32>(sizes.columns)
                                    : kernel_for<Planes, FG_ATTENTION_SM90_MAX_DEPTH>(sizes.columns);
    CUDA_TRY(prepare_kernels(bytes, kernel));
    CUDA_TRY(launch_kernel(round_operands<Planes>, parts * sizes.slots, item_threads, 0, stream, p));
    return launch_kernel(kernel,
                         parts * FG_CEIL_DIV(p.call.node.out.width, groups_for(Planes) * group_queries),
                         groups_for(Planes) * warpgroup_size, bytes, stream, p);
}

} // namespace

size_t fg_cuda_attention_sm90_scratch_bytes(const fg_node *node) {
    const Sizes sizes(*node);
    return 2 * sizeof(uint4) * sizes.plane_vectors() * sizes.slots * sizes.column_blocks * node->out.height;
}

cudaError_t fg_cuda_attention_sm90(const fg_attention_call *call, fg_launch launch) {
    const Problem p(*call, launch);
    return call->scheme == FG_SCHEME_HALF ? run<1>(p, launch.stream) : run<2>(p, launch.stream);
}
