// Attention on Hopper, in the manner of FlashAttention-3 (Shah et al., 2024).
//
// GEMMs   For 64 queries and a tile of keys, S = Q K^T from shared memory, and then O += P V with P in
//         registers.
// Layout  TMA reads Q, K and V by their strides from maps in a scheme, usually the one map of a joined
//         product. A tile lies in shared memory as [plane][chunk][token][32 values], and what is past a
//         head's depth or its last token comes as zeros. The tensor cores read V transposed, so nothing is
//         rearranged.
// Warps   One thread block stays on each multiprocessor. Warpgroup 0 loads. Each other warpgroup takes 64
//         queries of the same head, so they share K and V. A warpgroup waits for its own products, and the
//         others compute their softmax meanwhile.
// Rings   Each warpgroup has one for Q, and all share one for K and one for V. Every reading warp arrives
//         at a slot's `empty` barrier once its products on the slot have finished.

#include <numeric>

#include "cuda/attention.cuh"
#include "cuda/divisor.cuh"
#include "cuda/sm90.cuh"

namespace {

constexpr int group_queries = 64, step = 16, chunk_values = 32, token_bytes = 2 * chunk_values;

// `Depth` and `Columns` are the most values of a head's keys, and of its values that one block takes.
template <int Planes, int Depth, int Columns, int Keys, int Groups>
struct Tiling {
    static constexpr int planes = Planes, depth = Depth, columns = Columns, keys = Keys, groups = Groups;
    static constexpr int depth_chunks = FG_CEIL_DIV(Depth, chunk_values),
                         column_chunks = FG_CEIL_DIV(Columns, chunk_values);
    static constexpr int q_bytes = Planes * depth_chunks * group_queries * token_bytes;
    static constexpr int k_bytes = Planes * depth_chunks * Keys * token_bytes,
                         v_bytes = Planes * column_chunks * Keys * token_bytes;
    static constexpr int q_stages = 2 * (Groups * q_bytes + k_bytes + v_bytes) <= barriers_offset ? 2 : 1;
    static constexpr int k_offset = Groups * q_stages * q_bytes;
    static constexpr int stages = FG_MIN((barriers_offset - k_offset) / (k_bytes + v_bytes), max_stages);
    static_assert(stages >= 1, "a tile of keys and one of values fit beside the queries");

    __device__ static Ring q_ring(uint32_t shared, int group) {
        return ring_at(shared, 2 + group, group * q_stages * q_bytes, q_bytes, q_stages);
    }
    __device__ static Ring k_ring(uint32_t shared) {
        return ring_at(shared, 0, k_offset, k_bytes, stages);
    }
    __device__ static Ring v_ring(uint32_t shared) {
        return ring_at(shared, 1, k_offset + stages * k_bytes, v_bytes, stages);
    }
};

struct Problem {
    CUtensorMap maps[FG_OPERAND_C + 1]; // as (value, token, head, image, plane)
    fg_attention_call call;
    uint8_t *flags;
    int heads, queries, key_tiles, query_blocks, column_blocks, item_count;
    Divisor by_query_blocks, by_column_blocks, by_heads;
    bool adds_mask; // the scores are scaled apart from the softmax
};

// Neighbouring items share their keys and values.
struct Item {
    int query_block, column_block, head, image;

    __device__ Item(const Problem &p, unsigned index) {
        const unsigned columns = index / p.by_query_blocks, heads = columns / p.by_column_blocks;
        image = heads / p.by_heads;
        head = heads - image * p.heads;
        column_block = columns - heads * p.column_blocks;
        query_block = index - columns * p.query_blocks;
    }

    // The warpgroups take turns at an item's first queries, so that they share the work of a head's short
    // last item.
    __device__ int first_query(int group, int groups) const {
        return (query_block * groups + (group + (head + image) / 3) % groups) * group_queries;
    }
};

template <int Planes, int Chunks>
__device__ __forceinline__ void fill(Ring &ring, const CUtensorMap &map, const Item &item, int first_value,
                                     int first_token) {
    ring.expect(ring.slot_bytes);
#pragma unroll 1
    for (int i = 0; i < Planes * Chunks; i++)
        ptx::tma_load(ring.slot() + i * (ring.slot_bytes / (Planes * Chunks)), map, ring.full(),
                      first_value + i % Chunks * chunk_values, first_token, item.head, item.image,
                      i / Chunks);
    ring.advance();
}

// Warp 0 loads the keys, warp 1 the values, and each of warp 2's first lanes the queries of one warpgroup.
template <typename T>
__device__ void produce(const Problem &p, uint32_t shared, int warp, int lane) {
    if (warp > 2 || lane >= (warp == 2 ? T::groups : 1))
        return;
    Ring ring = warp == 0 ? T::k_ring(shared) : warp == 1 ? T::v_ring(shared) : T::q_ring(shared, lane);
#pragma unroll 1
    for (int index = blockIdx.x; index < p.item_count; index += gridDim.x) {
        const Item item(p, index);
        const int first_query = item.first_query(lane, T::groups);
        if (warp == 2 && first_query < p.queries)
            fill<T::planes, T::depth_chunks>(ring, p.maps[FG_OPERAND_A], item, 0, first_query);
#pragma unroll 1
        for (int tile = 0; warp < 2 && tile < p.key_tiles; tile++)
            if (warp == 0)
                fill<T::planes, T::depth_chunks>(ring, p.maps[FG_OPERAND_B], item, 0, tile * T::keys);
            else
                fill<T::planes, T::column_chunks>(ring, p.maps[FG_OPERAND_C], item,
                                                  item.column_block * T::columns, tile * T::keys);
    }
}

// Calls visit(plane of the left operand, plane of the right). The corrections come first, as the tensor cores
// truncate when they add.
template <int Planes, typename Visit>
__device__ __forceinline__ void for_each_product(Visit visit) {
    UNROLLED_FOR (int product = 2 * Planes - 2; product >= 0; product--)
        visit(product / 2, product % 2);
}

template <typename T>
__device__ __forceinline__ void start_scores(float (&scores)[T::keys / 2], uint32_t q_slot, uint32_t k_slot) {
    if (T::depth > 128) // the compiler would keep a descriptor for every step in registers
        q_slot = opaque(q_slot), k_slot = opaque(k_slot);
    const uint64_t q = ptx::wgmma_chunked_operand(q_slot, 0), k = ptx::wgmma_chunked_operand(k_slot, 0);
    bool add = false;
    for_each_product<T::planes>([&](int q_plane, int k_plane) {
        UNROLLED_FOR (int value = 0; value < T::depth; value += step, add = true) {
            auto offset = [&](int plane, int tokens) {
                return ((plane * T::depth_chunks + value / chunk_values) * tokens * token_bytes +
                        value % chunk_values * 2) /
                       16;
            };
            ptx::wgmma(scores, q + offset(q_plane, group_queries), k + offset(k_plane, T::keys), add);
        }
    });
}

template <typename T>
__device__ __forceinline__ void start_output(float (&output)[T::columns / 2],
                                             const Fragment<T::planes> (&probabilities)[T::keys / step],
                                             uint32_t v_slot) {
    const uint64_t v = ptx::wgmma_chunked_operand(v_slot, T::keys * token_bytes);
    for_each_product<T::planes>([&](int p_plane, int v_plane) {
        UNROLLED_FOR (int key = 0; key < T::keys; key += step)
            ptx::wgmma_transposed(output, probabilities[key / step].registers[p_plane],
                                  v + (v_plane * T::v_bytes / T::planes + key * token_bytes) / 16, true);
    });
}

__device__ __forceinline__ void release(Ring &ring) {
    arrive_for_warp(ring.empty());
    ring.advance();
}

// K and V pass through their rings in step, so the keys of tile j + 1 are in the slot after the values of
// tile j.
template <typename T, bool AddsMask>
__device__ void consume(const Problem &p, uint32_t shared, int group) {
    Ring q = T::q_ring(shared, group), k = T::k_ring(shared);
    auto scale_of = [&](int slot) { return __ldg(p.call.planes[slot].scale); };
    const float scale =
        p.call.floats.node.product.scale * log2_e / scale_of(FG_OPERAND_A) / scale_of(FG_OPERAND_B);
    auto values_beside = [&] {
        Ring v = T::v_ring(shared);
        v.stage = k.stage, v.lap = k.lap;
        return v;
    };
#pragma unroll 1
    for (int index = blockIdx.x; index < p.item_count; index += gridDim.x) {
        const int first_query = Item(p, index).first_query(group, T::groups);
        if (first_query >= p.queries) {
            for (int tile = 0; tile < p.key_tiles; tile++) {
                Ring v = values_beside();
                k.await(), v.await();
                __syncwarp();
                release(k), release(v);
            }
            continue;
        }
        auto own_queries = [&](const Item &item) {
            return Queries{item.image, item.head,
                           first_query + static_cast<int>(threadIdx.x % warpgroup_size / warp_size) * 16};
        };
        Softmax<T::columns / 2> rows;
        float scores[T::keys / 2];
        q.await(), k.await();
        ptx::wgmma_fence();
        start_scores<T>(scores, q.slot(), k.slot());
        ptx::wgmma_commit();
        ptx::wgmma_wait<0>();
        auto take_tile = [&](int tile, auto has_next) {
            Fragment<T::planes> probabilities[T::keys / step];
            Ring v = values_beside();
            ptx::wgmma_pin(scores);
            release(k);
            if (!has_next.value)
                release(q);
            if (AddsMask)
                add_mask(p.call.floats, own_queries(Item(p, index)), tile * T::keys, scale, scores);
            rows.take(scores, AddsMask ? 1 : scale,
                      has_next.value ? T::keys : p.call.floats.node.product.keys - tile * T::keys, tile == 0,
                      probabilities);
            ptx::wgmma_pin(rows.output);
            v.await();
            if (has_next.value)
                k.await();
            ptx::wgmma_fence();
            start_output<T>(rows.output, probabilities, v.slot());
            if (has_next.value)
                start_scores<T>(scores, q.slot(), k.slot());
            ptx::wgmma_commit();
            ptx::wgmma_wait<0>();
            ptx::wgmma_pin(rows.output);
            release(v);
        };
#pragma unroll 1
        for (int tile = 0; tile < p.key_tiles - 1; tile++)
            take_tile(tile, std::true_type{});
        take_tile(p.key_tiles - 1, std::false_type{});
        const Item item(p, opaque(index));
        rows.store(p.call, own_queries(item), item.column_block * T::columns,
                   inverse_of_scale(scale_of(FG_OPERAND_C)), p.flags);
    }
}

template <typename T, bool AddsMask>
__global__ __launch_bounds__((1 + T::groups) * warpgroup_size,
                             1) void attention_sm90(const __grid_constant__ Problem p) {
    extern __shared__ __align__(swizzle_bytes) uint8_t memory[];
    const uint32_t shared = ptx::shared_address(memory);
    const int warp = warp_index();
    if (threadIdx.x == 0) {
        for (int group = 0; group < T::groups; group++)
            T::q_ring(shared, group).init(1, warpgroup_warps);
        T::k_ring(shared).init(1, T::groups * warpgroup_warps);
        T::v_ring(shared).init(1, T::groups * warpgroup_warps);
        ptx::fence_async();
    }
    __syncthreads();
    if (warp < warpgroup_warps) {
        if constexpr (T::groups > 1)
            ptx::registers_lower<T::groups == 2 ? 40 : 32>();
        produce<T>(p, shared, warp, threadIdx.x % warp_size);
    } else {
        if constexpr (T::groups > 1)
            ptx::registers_raise<T::groups == 2 ? 232 : T::groups == 3 ? 160 : 112>();
        consume<T, AddsMask>(p, shared, warp / warpgroup_warps - 1);
    }
}

cudaError_t map_operand(CUtensorMap &map, const fg_attention_call &call, fg_operand_slot slot, int count,
                        int box_tokens) {
    const fg_node &node = call.floats.node;
    const auto &planes = call.planes[slot];
    const fg_attention_strides strides = fg_attention_strides_of(&node, slot, planes.shape.channels);
    const int *sizes = node.accesses[slot].sizes, token_axis = slot == FG_OPERAND_B ? 2 : 1;
    return encode_map(map, static_cast<uint16_t *>(planes.map.data) + strides.first, sizeof(uint16_t),
                      {{sizes[3 - token_axis], 1, chunk_values},
                       {sizes[token_axis], static_cast<size_t>(strides.token_stride), box_tokens},
                       {sizes[0], static_cast<size_t>(strides.head_stride)},
                       {count, fg_shape_pixels(planes.shape) * planes.map.pitch},
                       {2, planes.map.plane_size}});
}

template <typename T, bool AddsMask = false>
cudaError_t run(Problem &p, int columns, fg_launch launch) {
    for (fg_operand_slot slot : {FG_OPERAND_A, FG_OPERAND_B, FG_OPERAND_C})
        CUDA_TRY(map_operand(p.maps[slot], p.call, slot, launch.count,
                             slot == FG_OPERAND_A ? group_queries : T::keys));
    p.key_tiles = FG_CEIL_DIV(p.call.floats.node.product.keys, T::keys);
    p.query_blocks = FG_CEIL_DIV(p.queries, T::groups * group_queries);
    p.column_blocks = FG_CEIL_DIV(columns, T::columns);
    p.item_count = launch.count * p.heads * p.column_blocks * p.query_blocks;
    p.by_query_blocks = Divisor::of(p.query_blocks);
    p.by_column_blocks = Divisor::of(p.column_blocks);
    p.by_heads = Divisor::of(p.heads);
    // A head's last item may have few queries, and no block must get only those.
    int blocks = FG_MIN(p.item_count, launch.multiprocessors);
    while (p.queries % (T::groups * group_queries) && blocks < p.item_count &&
           std::gcd(blocks, p.query_blocks) > 1)
        blocks--;
    CUDA_TRY(prepare_kernels(shared_bytes, attention_sm90<T, AddsMask>));
    return launch_kernel(attention_sm90<T, AddsMask>, blocks, (1 + T::groups) * warpgroup_size, shared_bytes,
                         launch.stream, p);
}

// Those of one head, with what its last tiles waste. A vision transformer's 257 tokens waste much.
size_t padded_scores(const Problem &p, int groups, int tile_keys) {
    return FG_ROUND_UP(static_cast<size_t>(p.queries), groups * group_queries) *
           FG_ROUND_UP(p.call.floats.node.product.keys, tile_keys);
}

// Small heads spend most of their time in the softmax, so they get as many warpgroups as the registers allow.
// Large ones get the most keys that shared memory holds beside the queries.
template <int Planes>
cudaError_t choose_tiling(Problem &p, int depth, int columns, fg_launch launch) {
    constexpr bool half = Planes == 1;
    const int size = FG_MAX(depth, columns);
    if (p.adds_mask && size <= 128)
        return run<Tiling<Planes, 128, 128, 64, 2>, true>(p, columns, launch);
    if (p.adds_mask)
        return run<Tiling<Planes, FG_ATTENTION_SM90_MAX_DEPTH, 256, 32, half ? 2 : 1>, true>(p, columns,
                                                                                             launch);
    if (size <= 48)
        return run<Tiling<Planes, 48, 48, 64, half ? 4 : 3>>(p, columns, launch);
    if constexpr (half)
        if (size <= 64 && padded_scores(p, 3, 96) < padded_scores(p, 4, 64))
            return run<Tiling<Planes, 64, 64, 96, 3>>(p, columns, launch);
    if (size <= 64)
        return run<Tiling<Planes, 64, 64, 64, half ? 4 : 3>>(p, columns, launch);
    if (size <= 80)
        return run<Tiling<Planes, 80, 80, half ? 48 : 64, half ? 4 : 2>>(p, columns, launch);
    if (depth <= 32 && columns <= 96)
        return run<Tiling<Planes, 32, 96, half ? 96 : 64, 3>>(p, columns, launch);
    if (size <= 128)
        return run<Tiling<Planes, 128, 128, half ? 128 : 64, 2>>(p, columns, launch);
    if (size <= 160)
        return run<Tiling<Planes, 160, 160, half ? 64 : 32, 2>>(p, columns, launch);
    if (depth <= 256)
        return run<Tiling<Planes, 256, 256, half ? 64 : 32, 2>>(p, columns, launch);
    return run<Tiling<Planes, FG_ATTENTION_SM90_MAX_DEPTH, 256, 32, half ? 2 : 1>>(p, columns, launch);
}

} // namespace

cudaError_t fg_cuda_attention_sm90(const fg_attention_call *call, fg_launch launch) {
    const fg_node &node = call->floats.node;
    const fg_shape shape = fg_product_shape(&node);
    Problem p = {};
    p.call = *call;
    p.flags = launch.flags;
    p.heads = shape.height;
    p.queries = shape.width;
    p.adds_mask = fg_node_has(&node, FG_OPERAND_MASK) || !(node.product.scale > 0);
    const bool pads = fg_is_scheme(call->out.format) && !(node.product.interleaves_heads && shape.height > 1);
    const int columns = pads ? fg_pitch(shape.channels) : shape.channels;
    return call->scheme == FG_SCHEME_HALF ? choose_tiling<1>(p, node.product.depth, columns, launch)
                                          : choose_tiling<2>(p, node.product.depth, columns, launch);
}
