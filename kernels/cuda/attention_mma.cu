// Attention of float32 operands with any strides, on the tensor cores of sm_80 and later, without storing the
// scores.
//
// Layout  A first kernel rounds the queries, keys and values to float16 parts, and stores each tile of 16 x
//         16 in the order in which a warp's lanes hold it: [image][matrix][tile][plane][lane]. The second
//         reads those straight into registers, so it needs no shared memory and no barrier.
// Warps   Independent. Each takes 32 queries and up to 96 columns of the values through all keys, 32 at a
//         time.

#include "cuda/attention.cuh"
#include "cuda/mma.cuh"

namespace {

constexpr int tile = 16, warp_tiles = 2, warp_count = 4;

struct Problem {
    fg_attention_call call;
    fg_attention_tiles sizes;
    uint4 *packed;
    uint8_t *flags;
    int heads, matrices; // the second counts the heads of all images
};

// One head's queries, keys or values. The queries are so scaled that a score is an exponent of two.
struct Matrix {
    const float *data;
    uint8_t *flag;
    float factor;
    bool in_range = true;
    int summed_size, other_size, summed_stride, other_stride;

    __device__ Matrix(const Problem &p, int slot, int matrix) {
        const fg_float_call &call = p.call.floats;
        const fg_access &access = call.node.accesses[slot];
        const int image = matrix / p.heads, summed_axis = slot == FG_OPERAND_A ? 2 : 1;
        data = call.operands[slot].data + image * call.operands[slot].stride +
               matrix % p.heads * access.strides[0];
        flag = p.flags + image;
        factor = slot == FG_OPERAND_A ? call.node.product.scale * log2_e : 1;
        summed_size = access.sizes[summed_axis], other_size = access.sizes[3 - summed_axis];
        summed_stride = access.strides[summed_axis], other_stride = access.strides[3 - summed_axis];
    }

    // A test after each load would keep the next from starting.
    __device__ void flag_if_out_of_range() const {
        if (!in_range)
            *flag = 1;
    }

    // Two neighbours along the summed axis; zeros outside the matrix.
    __device__ __forceinline__ Parts pair(int summed, int other) {
        float values[2];
        UNROLLED_FOR (int i = 0; i < 2; i++) {
            const bool real = summed + i < summed_size && other < other_size;
            const float value =
                __ldg(data + (real ? (summed + i) * summed_stride + other * other_stride : 0));
            values[i] = real ? factor * value : 0;
            in_range &= fabsf(values[i]) <= activation_limit(FG_SCHEME_SPLIT);
        }
        return round_pair(FG_SCHEME_SPLIT, false, values[0], values[1]);
    }
};

// A warp for each tile. Register r of a lane holds two neighbours along the summed axis. For the queries, the
// A operand, r counts the other axis first; for the B operands it counts the summed axis first.
template <int Planes>
__global__ void round_operands(const GRID_CONSTANT Problem p) {
    const size_t index =
        static_cast<size_t>(blockIdx.x) * (item_threads / warp_size) + threadIdx.x / warp_size;
    const int matrix = index / fg_attention_head_tiles(p.sizes), lane = threadIdx.x % warp_size;
    if (matrix >= p.matrices)
        return;
    int at = index % fg_attention_head_tiles(p.sizes), slot = FG_OPERAND_A;
    for (int tiles = p.sizes.queries * p.sizes.depth; slot < FG_OPERAND_C && at >= tiles;
         tiles = p.sizes.keys * p.sizes.depth, slot++)
        at -= tiles;
    const bool is_query = slot == FG_OPERAND_A, is_value = slot == FG_OPERAND_C;
    const int first_summed = tile * (is_value ? at / p.sizes.columns : at % p.sizes.depth);
    const int first_other = tile * (is_value ? at % p.sizes.columns : at / p.sizes.depth);
    Matrix from(p, slot, matrix);
    Parts parts[4];
#pragma unroll
    for (int r = 0; r < 4; r++) {
        const int summed = first_summed + lane % 4 * 2 + 8 * (is_query ? r / 2 : r % 2),
                  other = first_other + lane / 4 + 8 * (is_query ? r % 2 : r / 2);
        parts[r] = from.pair(summed, other);
    }
    from.flag_if_out_of_range();
    uint4 *to = p.packed + index * Planes * warp_size + lane;
    to[0] = {parts[0].high, parts[1].high, parts[2].high, parts[3].high};
    if (Planes > 1)
        to[warp_size] = {parts[0].correction, parts[1].correction, parts[2].correction, parts[3].correction};
}

template <int Planes>
struct Tile : Fragment<Planes> {
    using Fragment<Planes>::registers;

    __device__ __forceinline__ void load(const uint4 *tiles, int index) {
#pragma unroll
        for (int plane = 0; plane < Planes; plane++)
            reinterpret_cast<uint4 &>(registers[plane]) = __ldg(tiles + (index * Planes + plane) * warp_size);
    }

    // sums[16 x 16] += this * b
    __device__ __forceinline__ void multiply(const Tile &b, float *sums) const {
#pragma unroll
        for (int product = 2 * Planes - 2; product >= 0; product--)
#pragma unroll
            for (int n = 0; n < 2; n++)
                ptx::mma(reinterpret_cast<float(&)[4]>(sums[4 * n]), registers[product / 2],
                         b.registers[product % 2][2 * n], b.registers[product % 2][2 * n + 1]);
    }
};

template <int Planes, int ValueTiles>
__global__ __launch_bounds__(warp_count *warp_size) void attention_mma(const GRID_CONSTANT Problem p) {
#if __CUDA_ARCH__ >= 800
    const fg_node &node = p.call.floats.node;
    const fg_attention_tiles &sizes = p.sizes;
    const unsigned item = blockIdx.x * warp_count + threadIdx.x / warp_size, lane = threadIdx.x % warp_size;
    const int first_query = item % (sizes.queries / warp_tiles) * warp_tiles,
              matrix = item / (sizes.queries / warp_tiles);
    const int first_column = blockIdx.y * ValueTiles;
    if (matrix >= p.matrices)
        return;
    const uint4 *queries = p.packed + matrix * fg_attention_head_tiles(sizes) * Planes * warp_size + lane;
    const uint4 *keys = queries + sizes.queries * sizes.depth * Planes * warp_size,
                *values = keys + sizes.keys * sizes.depth * Planes * warp_size;

    auto queries_of = [&](int m) {
        return Queries{matrix / p.heads, matrix % p.heads, (first_query + m) * tile};
    };
    Softmax<8 * ValueTiles> rows[warp_tiles];
    for (int first_key = 0; first_key < sizes.keys; first_key += warp_tiles) {
        float scores[warp_tiles][8 * warp_tiles] = {};
#pragma unroll 2
        for (int step = 0; step < sizes.depth; step++) {
            Tile<Planes> query[warp_tiles], key[warp_tiles];
            UNROLLED_FOR (int i = 0; i < warp_tiles; i++) {
                query[i].load(queries, (first_query + i) * sizes.depth + step);
                key[i].load(keys, (first_key + i) * sizes.depth + step);
            }
            UNROLLED_FOR (int i = 0; i < warp_tiles * warp_tiles; i++)
                query[i / warp_tiles].multiply(key[i % warp_tiles],
                                               scores[i / warp_tiles] + i % warp_tiles * 8);
        }
        Tile<Planes> probabilities[warp_tiles][warp_tiles];
        UNROLLED_FOR (int m = 0; m < warp_tiles; m++) {
            if (fg_node_has(&node, FG_OPERAND_MASK))
                add_mask(p.call.floats, queries_of(m), first_key * tile, 1, scores[m]);
            rows[m].take(scores[m], 1, node.product.keys - first_key * tile, first_key == 0,
                         probabilities[m]);
        }
        UNROLLED_FOR (int i = 0; i < warp_tiles * ValueTiles; i++) {
            Tile<Planes> value;
            value.load(values, (first_key + i / ValueTiles) * sizes.columns + first_column + i % ValueTiles);
            UNROLLED_FOR (int m = 0; m < warp_tiles; m++)
                probabilities[m][i / ValueTiles].multiply(value, rows[m].output + i % ValueTiles * 8);
        }
    }
    UNROLLED_FOR (int m = 0; m < warp_tiles; m++)
        rows[m].store(p.call, queries_of(m), first_column * tile, 1, p.flags);
#endif
}

template <int Planes>
cudaError_t run(const Problem &p, cudaStream_t stream) {
    const fg_attention_tiles &sizes = p.sizes;
    CUDA_TRY(launch_kernel(round_operands<Planes>,
                           item_blocks(p.matrices * fg_attention_head_tiles(sizes) * warp_size), item_threads,
                           0, stream, p));
    auto kernel = sizes.warp_columns == 2   ? attention_mma<Planes, 2>
                  : sizes.warp_columns == 4 ? attention_mma<Planes, 4>
                                            : attention_mma<Planes, 6>;
    const dim3 blocks(FG_CEIL_DIV(p.matrices * (sizes.queries / warp_tiles), warp_count),
                      sizes.columns / sizes.warp_columns);
    return launch_kernel(kernel, blocks, warp_count * warp_size, 0, stream, p);
}

} // namespace

cudaError_t fg_cuda_attention_mma(const fg_attention_call *call, fg_launch launch) {
    const int heads = fg_product_shape(&call->floats.node).height;
    const Problem p = {*call,
                       fg_attention_tiles_of(&call->floats.node),
                       static_cast<uint4 *>(call->scratch),
                       launch.flags,
                       heads,
                       launch.count * heads};
    return call->scheme == FG_SCHEME_HALF ? run<1>(p, launch.stream) : run<2>(p, launch.stream);
}
