// Attention in float32, for operands with any strides.
//
// A block takes 64 queries of one head and 128 columns of the values, and each warp eight of those queries.
// The keys pass in tiles of 32, of which each lane scores one. The output is rescaled whenever a larger score
// is found, so that no score is stored. The order of each sum follows from the shape alone.

#include "cuda/float_call.cuh"

#include <cfloat>

namespace {

constexpr int warps = 8, warp_queries = 8, block_queries = warps * warp_queries, lane_columns = 4;
constexpr int tile_keys = warp_size, tile_depth = warp_size;

// Each is read four values at a time. The keys' rows are padded, so that the lanes' reads use all banks.
struct __align__(16) Tiles {
    float queries[block_queries][tile_depth], keys[tile_keys][tile_depth + 4];
    float probabilities[warps][tile_keys][warp_queries];
};

__device__ void read_four(const float *from, float *to) {
    const float4 four = *reinterpret_cast<const float4 *>(from);
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
}

// What one thread knows of its block's head.
struct Head {
    const fg_node &node;
    const Operands operands;
    const int index, warp, lane;

    __device__ float element(fg_operand_slot slot, int row, int column) const {
        return operands.at[slot][fg_matrix_position(&node.accesses[slot], index, row, column)];
    }

    // Adds the products of the warp's queries with this lane's key. All threads of the block must call it.
    // Past the last query or key the last is repeated, and past the depth there are zeros.
    __device__ void multiply(Tiles &tiles, int first_query, int first_key,
                             float (&sums)[warp_queries]) const {
        const int depth = node.product.depth, last_query = fg_product_shape(&node).width - 1;
        for (int first = 0; first < depth; first += tile_depth) {
            const int own = first + lane;
            __syncthreads();
            UNROLLED_FOR (int q = 0; q < warp_queries; q++)
                tiles.queries[warp * warp_queries + q][lane] =
                    own < depth ? element(FG_OPERAND_A, min(first_query + q, last_query), own) : 0;
            UNROLLED_FOR (int key = 0; key < tile_keys; key += warps)
                tiles.keys[key + warp][lane] =
                    own < depth
                        ? element(FG_OPERAND_B, own, min(first_key + key + warp, node.product.keys - 1))
                        : 0;
            __syncthreads();
            for (int i = 0; i < min(depth - first, tile_depth); i += 4) {
                float key[4], query[4];
                read_four(&tiles.keys[lane][i], key);
                UNROLLED_FOR (int q = 0; q < warp_queries; q++) {
                    read_four(&tiles.queries[warp * warp_queries + q][i], query);
                    UNROLLED_FOR (int k = 0; k < 4; k++)
                        sums[q] += query[k] * key[k];
                }
            }
        }
    }

    // Adds one column of a tile's values, weighted by each query's probabilities.
    __device__ void weigh(const Tiles &tiles, int first_key, int column, float (&sums)[warp_queries]) const {
#pragma unroll 4
        for (int key = 0; key < min(node.product.keys - first_key, tile_keys); key++) {
            const float value = element(FG_OPERAND_C, first_key + key, column);
            float probabilities[warp_queries];
            UNROLLED_FOR (int q = 0; q < warp_queries; q += 4)
                read_four(&tiles.probabilities[warp][key][q], probabilities + q);
            UNROLLED_FOR (int q = 0; q < warp_queries; q++)
                sums[q] = fmaf(probabilities[q], value, sums[q]);
        }
    }
};

__global__ __launch_bounds__(warps *warp_size,
                             2) void attention_fp32(const GRID_CONSTANT fg_float_call call) {
    __shared__ Tiles tiles;
    const fg_node &node = call.node;
    const fg_shape shape = fg_product_shape(&node);
    const int query_blocks = FG_CEIL_DIV(shape.width, block_queries),
              image = blockIdx.x / query_blocks / shape.height;
    const int warp = threadIdx.x / warp_size, lane = threadIdx.x % warp_size;
    const Head head = {node, Operands(call, image),
                       static_cast<int>(blockIdx.x / query_blocks % shape.height), warp, lane};
    const int first_query = blockIdx.x % query_blocks * block_queries + warp * warp_queries;
    const int first_column = blockIdx.y * lane_columns * warp_size + lane;

    float row_max[warp_queries], row_sum[warp_queries] = {}, output[lane_columns][warp_queries] = {};
    UNROLLED_FOR (float &largest : row_max)
        largest = -FLT_MAX;
    for (int first_key = 0; first_key < node.product.keys; first_key += tile_keys) {
        const int key = first_key + lane;
        float products[warp_queries] = {}, rescale[warp_queries];
        head.multiply(tiles, first_query, first_key, products);
        UNROLLED_FOR (int q = 0; q < warp_queries; q++) {
            const float score =
                key < node.product.keys
                    ? fg_attention_score(&node, head.operands.at, head.index,
                                         min(first_query + q, shape.width - 1), key, products[q])
                    : -INFINITY;
            const float new_max = fmaxf(row_max[q], warp_max(score)), own = expf(score - new_max);
            rescale[q] = expf(row_max[q] - new_max);
            row_max[q] = new_max;
            row_sum[q] = fmaf(row_sum[q], rescale[q], warp_sum(own));
            tiles.probabilities[warp][lane][q] = own;
        }
        __syncwarp();
        UNROLLED_FOR (int c = 0; c < lane_columns; c++)
            if (const int column = first_column + c * warp_size; column < shape.channels) {
                float added[warp_queries] = {};
                head.weigh(tiles, first_key, column, added);
                UNROLLED_FOR (int q = 0; q < warp_queries; q++)
                    output[c][q] = fmaf(output[c][q], rescale[q], added[q]);
            }
    }

    float *out = call.out + image * fg_shape_size(shape);
    UNROLLED_FOR (int q = 0; q < warp_queries; q++)
        UNROLLED_FOR (int c = 0; c < lane_columns; c++)
            if (const int column = first_column + c * warp_size;
                first_query + q < shape.width && column < shape.channels)
                out[fg_product_position(&node, head.index, first_query + q) + column] =
                    output[c][q] / row_sum[q];
}

} // namespace

cudaError_t fg_cuda_attention_fp32(const fg_float_call *call, fg_launch launch) {
    const fg_shape shape = fg_product_shape(&call->node);
    const dim3 blocks(launch.count * shape.height * FG_CEIL_DIV(shape.width, block_queries),
                      FG_CEIL_DIV(shape.channels, lane_columns * warp_size));
    return launch_kernel(attention_fp32, blocks, warps * warp_size, 0, launch.stream, *call);
}
