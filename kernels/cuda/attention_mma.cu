// Attention on the tensor cores of sm_80 and later, without storing the scores.
//
// Layout  A first kernel rounds the queries, keys and values to float16 parts, and stores each tile of 16 x
//         16 in the order in which a warp's lanes hold it: [image][matrix][tile][plane][lane]. The second
//         reads those straight into registers, so it needs no shared memory and no barrier.
// Warps   Independent. Each takes 32 queries and up to 96 columns of the values through all keys, 32 at a
//         time. It rescales its sums whenever a query finds a larger score.
// Sums    With two planes, each product is the three of the split scheme.

#include "cuda/launch.cuh"
#include "cuda/mma.cuh"
#include "cuda/rounding.cuh"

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

struct Problem {
    fg_float_call call;
    Sizes sizes;
    uint4 *tiles;
    uint8_t *flags;
    int matrices; // of all images
};

// A warp for each tile. Register r of a lane holds two neighbours along the summed axis. For the queries, the
// A operand, r counts the other axis first; for the B operands it counts the summed axis first.
template <int Planes>
__global__ void round_operands(const GRID_CONSTANT Problem p) {
    const fg_node &node = p.call.node;
    const size_t index =
        static_cast<size_t>(blockIdx.x) * (item_threads / warp_size) + threadIdx.x / warp_size;
    const int matrix = index / p.sizes.per_matrix(), lane = threadIdx.x % warp_size,
              image = matrix / node.out.height;
    if (matrix >= p.matrices)
        return;
    int at = index % p.sizes.per_matrix(), slot = FG_OPERAND_A;
    for (int tiles = p.sizes.queries * p.sizes.depth; slot < FG_OPERAND_C && at >= tiles;
         tiles = p.sizes.keys * p.sizes.depth, slot++)
        at -= tiles;
    const fg_access &access = node.accesses[slot];
    const bool is_query = slot == FG_OPERAND_A, is_value = slot == FG_OPERAND_C;
    const int summed_axis = is_query ? 2 : 1, other_axis = 3 - summed_axis;
    const int first_summed = tile * (is_value ? at / p.sizes.columns : at % p.sizes.depth);
    const int first_other = tile * (is_value ? at % p.sizes.columns : at / p.sizes.depth);
    const float *data = p.call.operands[slot].data + image * p.call.operands[slot].stride +
                        matrix % node.out.height * access.strides[0];
    const float factor = is_query ? node.factor * 1.4426950408889634f : 1; // scores are powers of two
    Parts parts[4];
#pragma unroll
    for (int r = 0; r < 4; r++) {
        const int summed = first_summed + lane % 4 * 2 + 8 * (is_query ? r / 2 : r % 2),
                  other = first_other + lane / 4 + 8 * (is_query ? r % 2 : r / 2);
        auto value = [&](int k) {
            const bool real = k < access.sizes[summed_axis] && other < access.sizes[other_axis];
            const float found =
                real ? factor * data[k * access.strides[summed_axis] + other * access.strides[other_axis]]
                     : 0;
            if (!(fabsf(found) <= activation_limit(FG_SCHEME_HALF)))
                p.flags[image] = 1;
            return found;
        };
        parts[r] = round_pair(FG_SCHEME_SPLIT, false, value(summed), value(summed + 1));
    }
    uint4 *to = p.tiles + index * Planes * warp_size + lane;
    to[0] = {parts[0].high, parts[1].high, parts[2].high, parts[3].high};
    if (Planes > 1)
        to[warp_size] = {parts[0].correction, parts[1].correction, parts[2].correction, parts[3].correction};
}

template <int Planes>
struct Tile {
    uint32_t registers[Planes][4];

    __device__ __forceinline__ void load(const uint4 *tiles, int index) {
#pragma unroll
        for (int plane = 0; plane < Planes; plane++)
            reinterpret_cast<uint4 &>(registers[plane]) = __ldg(tiles + (index * Planes + plane) * warp_size);
    }

    // sums[16 x 16] += this * b
    __device__ __forceinline__ void multiply(const Tile &b, float (&sums)[2][4]) const {
#pragma unroll
        for (int product = 2 * Planes - 2; product >= 0; product--)
#pragma unroll
            for (int n = 0; n < 2; n++)
                ptx::mma(sums[n], registers[product / 2], b.registers[product % 2][2 * n],
                         b.registers[product % 2][2 * n + 1]);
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
    const uint4 *queries = p.tiles + matrix * sizes.per_matrix() * Planes * warp_size + lane;
    const uint4 *keys = queries + sizes.queries * sizes.depth * Planes * warp_size,
                *values = keys + sizes.keys * sizes.depth * Planes * warp_size;

    // A lane has two rows of each tile of queries: elements 0 and 1 of each four sums, and 2 and 3.
    float sums[warp_tiles][ValueTiles][2][4] = {}, largest[warp_tiles][2], shares[warp_tiles][2] = {};
    for (auto &rows : largest)
        rows[0] = rows[1] = -INFINITY;
    for (int first_key = 0; first_key < sizes.keys; first_key += warp_tiles) {
        float scores[warp_tiles][warp_tiles][2][4] = {};
#pragma unroll 2
        for (int step = 0; step < sizes.depth; step++) {
            Tile<Planes> query[warp_tiles], key[warp_tiles];
            UNROLLED_FOR (int i = 0; i < warp_tiles; i++) {
                query[i].load(queries, (first_query + i) * sizes.depth + step);
                key[i].load(keys, (first_key + i) * sizes.depth + step);
            }
            UNROLLED_FOR (int i = 0; i < warp_tiles * warp_tiles; i++)
                query[i / warp_tiles].multiply(key[i % warp_tiles], scores[i / warp_tiles][i % warp_tiles]);
        }
        const bool is_partial = (first_key + warp_tiles) * tile > node.length;
        Tile<Planes> weights[warp_tiles][warp_tiles];
        UNROLLED_FOR (int i = 0; i < 2 * warp_tiles; i++) {
            const int m = i / 2, row = i % 2;
            auto score = [&](int k) -> float & { return scores[m][k / 4][k / 2 % 2][2 * row + k % 2]; };
            float peak = largest[m][row];
            UNROLLED_FOR (int k = 0; k < 4 * warp_tiles; k++) {
                if (is_partial &&
                    first_key * tile + k / 2 * 8 + static_cast<int>(lane) % 4 * 2 + k % 2 >= node.length)
                    score(k) = -INFINITY;
                peak = fmaxf(peak, score(k));
            }
            peak = fmaxf(peak, __shfl_xor_sync(whole_warp, peak, 1));
            peak = fmaxf(peak, __shfl_xor_sync(whole_warp, peak, 2));
            if (__any_sync(whole_warp, peak > largest[m][row])) {
                const float shrink = ptx::exp2_quick(largest[m][row] - peak);
                largest[m][row] = peak;
                shares[m][row] *= shrink;
                UNROLLED_FOR (int k = 0; k < 4 * ValueTiles; k++)
                    sums[m][k / 4][k / 2 % 2][2 * row + k % 2] *= shrink;
            }
            UNROLLED_FOR (int k = 0; k < 4 * warp_tiles; k += 2) {
                const float first = ptx::exp2_quick(score(k) - peak),
                            second = ptx::exp2_quick(score(k + 1) - peak);
                const Parts parts =
                    round_pair(Planes > 1 ? FG_SCHEME_SPLIT : FG_SCHEME_HALF, false, first, second);
                shares[m][row] += first + second;
                weights[m][k / 4].registers[Planes - 1][k / 2 % 2 * 2 + row] = parts.correction;
                weights[m][k / 4].registers[0][k / 2 % 2 * 2 + row] = parts.high;
            }
        }
        UNROLLED_FOR (int i = 0; i < warp_tiles * ValueTiles; i++) {
            Tile<Planes> value;
            value.load(values, (first_key + i / ValueTiles) * sizes.columns + first_column + i % ValueTiles);
            UNROLLED_FOR (int m = 0; m < warp_tiles; m++)
                weights[m][i / ValueTiles].multiply(value, sums[m][i % ValueTiles]);
        }
    }
    UNROLLED_FOR (int i = 0; i < 2 * warp_tiles; i++) {
        const int m = i / 2, row = i % 2, query = (first_query + m) * tile + 8 * row + lane / 4;
        float total = shares[m][row];
        total += __shfl_xor_sync(whole_warp, total, 1);
        total += __shfl_xor_sync(whole_warp, total, 2);
        UNROLLED_FOR (int k = 0; k < 4 * ValueTiles; k++) {
            const int column = first_column * tile + k / 2 * 8 + lane % 4 * 2 + k % 2;
            if (query < node.out.width && column < node.out.channels)
                p.call.out[(matrix * node.out.width + query) * node.out.channels + column] =
                    sums[m][k / 4][k / 2 % 2][2 * row + k % 2] * (1 / total);
        }
    }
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

size_t fg_cuda_attention_scratch_bytes(const fg_node *node) {
    return node->out.height * Sizes(*node).per_matrix() * 2 * warp_size * sizeof(uint4);
}

cudaError_t fg_cuda_attention_mma(const fg_float_call *call, fg_scheme scheme, void *scratch,
                                  fg_launch launch) {
    const Problem p = {*call, Sizes(call->node), static_cast<uint4 *>(scratch), launch.flags,
                       launch.count * call->node.out.height};
    return scheme == FG_SCHEME_HALF ? run<1>(p, launch.stream) : run<2>(p, launch.stream);
}
