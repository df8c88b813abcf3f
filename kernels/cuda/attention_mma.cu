// Attention on the tensor cores of sm_80 and later, without storing the scores.
//
// Layout  A first kernel rounds the queries, keys and values to float16 parts, and stores each tile of 16 x
//         16 in the order in which a warp's lanes hold it: [image][matrix][tile][plane][lane]. The second
//         reads those straight into registers, so it needs no shared memory and no barrier.
// Warps   Independent. Each takes 32 queries and up to 96 columns of the values through all keys, 32 at a
//         time.

#include "cuda/attention.cuh"
#include "cuda/mma.cuh"

namespace {

constexpr int tile = 16, warp_tiles = 2, warp_count = 4, max_value_tiles = 6;

// In tiles. The queries are [query][depth], the keys [key][depth] and the values [key][column].
struct Sizes {
    int queries, keys, depth, columns, warp_columns;

    explicit Sizes(const fg_node &node)
        : queries(FG_CEIL_DIV(node.out.width, warp_tiles * tile) * warp_tiles),
          keys(FG_CEIL_DIV(node.length, warp_tiles * tile) * warp_tiles),
          depth(FG_CEIL_DIV(node.depth, tile)) {
        const int needed = FG_CEIL_DIV(node.out.channels, tile);
        warp_columns = FG_ROUND_UP(FG_CEIL_DIV(needed, FG_CEIL_DIV(needed, max_value_tiles)), 2);
        columns = FG_ROUND_UP(needed, warp_columns);
    }

    __host__ __device__ size_t per_matrix() const {
        return static_cast<size_t>(queries + keys) * depth + static_cast<size_t>(keys) * columns;
    }
};

using Problem = AttentionProblem<Sizes>;

// A warp for each tile. Register r of a lane holds two neighbours along the summed axis. For the queries, the
// A operand, r counts the other axis first; for the B operands it counts the summed axis first.
template <int Planes>
__global__ void round_operands(const GRID_CONSTANT Problem p) {
    const size_t index =
        static_cast<size_t>(blockIdx.x) * (item_threads / warp_size) + threadIdx.x / warp_size;
    const int matrix = index / p.sizes.per_matrix(), lane = threadIdx.x % warp_size;
    if (matrix >= p.matrices)
        return;
    int at = index % p.sizes.per_matrix(), slot = FG_OPERAND_A;
    for (int tiles = p.sizes.queries * p.sizes.depth; slot < FG_OPERAND_C && at >= tiles;
         tiles = p.sizes.keys * p.sizes.depth, slot++)
        at -= tiles;
    const bool is_query = slot == FG_OPERAND_A, is_value = slot == FG_OPERAND_C;
    const int first_summed = tile * (is_value ? at / p.sizes.columns : at % p.sizes.depth);
    const int first_other = tile * (is_value ? at % p.sizes.columns : at / p.sizes.depth);
    Matrix from(p.call, slot, matrix, p.flags);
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
    const fg_node &node = p.call.node;
    const Sizes &sizes = p.sizes;
    const unsigned item = blockIdx.x * warp_count + threadIdx.x / warp_size, lane = threadIdx.x % warp_size;
    const int first_query = item % (sizes.queries / warp_tiles) * warp_tiles,
              matrix = item / (sizes.queries / warp_tiles);
    const int first_column = blockIdx.y * ValueTiles;
    if (matrix >= p.matrices)
        return;
    const uint4 *queries = p.packed + matrix * sizes.per_matrix() * Planes * warp_size + lane;
    const uint4 *keys = queries + sizes.queries * sizes.depth * Planes * warp_size,
                *values = keys + sizes.keys * sizes.depth * Planes * warp_size;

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
        Tile<Planes> weights[warp_tiles][warp_tiles];
        UNROLLED_FOR (int m = 0; m < warp_tiles; m++)
            rows[m].take(scores[m], node.length - first_key * tile, first_key == 0, weights[m]);
        UNROLLED_FOR (int i = 0; i < warp_tiles * ValueTiles; i++) {
            Tile<Planes> value;
            value.load(values, (first_key + i / ValueTiles) * sizes.columns + first_column + i % ValueTiles);
            UNROLLED_FOR (int m = 0; m < warp_tiles; m++)
                weights[m][i / ValueTiles].multiply(value, rows[m].sums + i % ValueTiles * 8);
        }
    }
    UNROLLED_FOR (int m = 0; m < warp_tiles; m++)
        rows[m].store(p, matrix, (first_query + m) * tile, first_column * tile);
#endif
}

template <int Planes>
cudaError_t run(const Problem &p, cudaStream_t stream) {
    const Sizes &sizes = p.sizes;
    CUDA_TRY(launch_kernel(round_operands<Planes>, item_blocks(p.matrices * sizes.per_matrix() * warp_size),
                           item_threads, 0, stream, p));
    auto kernel = sizes.warp_columns == 2   ? attention_mma<Planes, 2>
                  : sizes.warp_columns == 4 ? attention_mma<Planes, 4>
                                            : attention_mma<Planes, 6>;
    const dim3 blocks(FG_CEIL_DIV(p.matrices * (sizes.queries / warp_tiles), warp_count),
                      sizes.columns / sizes.warp_columns);
    return launch_kernel(kernel, blocks, warp_count * warp_size, 0, stream, p);
}

} // namespace

size_t fg_cuda_attention_mma_scratch_bytes(const fg_node *node) {
    return node->out.height * Sizes(*node).per_matrix() * 2 * warp_size * sizeof(uint4);
}

cudaError_t fg_cuda_attention_mma(const fg_attention_call *call, fg_launch launch) {
    const Problem p(*call, launch);
    return call->scheme == FG_SCHEME_HALF ? run<1>(p, launch.stream) : run<2>(p, launch.stream);
}
