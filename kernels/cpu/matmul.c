#include "cpu/matmul.h"

#include "cpu/gemm.h"

#include <string.h>

enum {
    BLOCK_ROWS = 8 * FG_GEMM_ROWS,
};

/* The scratch memory, as offsets. The parts for C and its product are empty for a MATMUL. */
typedef struct {
    size_t b_columns, c_columns;
    size_t packed_b, packed_c, rows_of_a, first_product, second_product, end;
} layout;

/* The extra line spreads rows over the cache's sets. */
static size_t padded(size_t columns) {
    return columns ? FG_ROUND_UP(columns, FG_LINE) + FG_LINE : 0;
}

static layout lay_out(const fg_node *node) {
    bool attention = node->op == FG_OP_ATTENTION;
    layout plan = {.b_columns = (size_t)(attention ? node->product.keys : node->out.channels),
                   .c_columns = attention ? (size_t)fg_product_shape(node).channels : 0};
    plan.packed_c = plan.packed_b + (size_t)node->product.depth * padded(plan.b_columns);
    plan.rows_of_a = plan.packed_c + plan.b_columns * padded(plan.c_columns);
    plan.first_product = plan.rows_of_a + BLOCK_ROWS * padded((size_t)node->product.depth);
    plan.second_product = plan.first_product + BLOCK_ROWS * padded(plan.b_columns);
    plan.end = plan.second_product + BLOCK_ROWS * padded(plan.c_columns);
    return plan;
}

size_t fg_matmul_scratch_size(const fg_node *node) {
    return lay_out(node).end;
}

/* `matrix` counts through the matrices of all the call's images. */
static fg_matrix operand_matrix(const fg_cpu_call *call, fg_operand_slot slot, size_t matrix, size_t rows,
                                size_t columns) {
    const fg_access *access = &call->node->accesses[slot];
    size_t matrices = (size_t)fg_product_shape(call->node).height;
    const float *values = fg_call_operand(call, slot, matrix / matrices);
    return (fg_matrix){values + fg_matrix_position(access, (int)(matrix % matrices), 0, 0), rows, columns,
                       access->strides[1], access->strides[2]};
}

/* The product reads each row as one run of floats. Rows that are not are copied to `room`. */
static fg_matrix with_contiguous_rows(fg_matrix matrix, float *room) {
    if (matrix.column_stride == 1)
        return matrix;
    size_t stride = padded(matrix.columns);
    for (size_t column = 0; column < matrix.columns; column++)
        for (size_t row = 0; row < matrix.rows; row++)
            room[row * stride + column] =
                matrix.values[(ptrdiff_t)row * matrix.row_stride + (ptrdiff_t)column * matrix.column_stride];
    return (fg_matrix){room, matrix.rows, matrix.columns, (ptrdiff_t)stride, 1};
}

static fg_matrix multiply(const fg_simd *simd, fg_matrix left, const float *packed, size_t columns,
                          float *out) {
    const float *rows[BLOCK_ROWS];
    for (size_t row = 0; row < left.rows; row++)
        rows[row] = left.values + (ptrdiff_t)row * left.row_stride;
    simd->gemm(&(fg_gemm){.rows = rows,
                          .row_count = left.rows,
                          .depth = left.columns,
                          .tap_rows = &(size_t){0},
                          .taps = 1,
                          .weights = packed,
                          .weight_rows = left.columns,
                          .columns = columns,
                          .out = out,
                          .out_stride = padded(columns)});
    return (fg_matrix){out, left.rows, columns, (ptrdiff_t)padded(columns), 1};
}

static void make_rows(const fg_cpu_call *call, const layout *plan, size_t matrix, size_t first,
                      size_t count) {
    const fg_node *node = call->node;
    float *scratch = call->scratch;
    size_t heads = (size_t)fg_product_shape(node).height;
    int head = (int)(matrix % heads);
    fg_matrix a = operand_matrix(call, FG_OPERAND_A, matrix, count, (size_t)node->product.depth);
    a.values += (ptrdiff_t)first * a.row_stride;
    fg_matrix result = multiply(call->simd, with_contiguous_rows(a, scratch + plan->rows_of_a),
                                scratch + plan->packed_b, plan->b_columns, scratch + plan->first_product);
    if (node->op == FG_OP_ATTENTION) {
        const float *mask = fg_call_operand(call, FG_OPERAND_MASK, matrix / heads);
        for (size_t row = 0; row < count; row++) {
            float *scores = scratch + plan->first_product + row * padded(plan->b_columns);
            for (int key = 0; mask && key < node->product.keys; key++)
                scores[key] = scores[key] * node->product.scale +
                              mask[fg_mask_position(node, head, (int)(first + row), key)];
            call->simd->softmax(scores, plan->b_columns, mask ? 1 : node->product.scale);
        }
        result = multiply(call->simd, result, scratch + plan->packed_c, plan->c_columns,
                          scratch + plan->second_product);
    }
    float *out = call->out + matrix / heads * fg_shape_size(node->out);
    for (size_t row = 0; row < count; row++)
        memcpy(out + fg_product_position(node, head, (int)(first + row)),
               result.values + (ptrdiff_t)row * result.row_stride, result.columns * sizeof *out);
}

void fg_matmul_run(const fg_cpu_call *call) {
    const fg_node *node = call->node;
    layout plan = lay_out(node);
    size_t rows = (size_t)fg_product_shape(node).width, blocks = FG_CEIL_DIV(rows, BLOCK_ROWS);
    fg_index_range own = fg_call_part(call, call->count * (size_t)fg_product_shape(node).height * blocks);
    for (size_t block = own.first; block < own.end; block++) {
        size_t matrix = block / blocks, first = block % blocks * BLOCK_ROWS;
        if (block == own.first || first == 0) {
            fg_gemm_pack(
                call->simd,
                operand_matrix(call, FG_OPERAND_B, matrix, (size_t)node->product.depth, plan.b_columns),
                call->scratch + plan.packed_b);
            if (node->op == FG_OP_ATTENTION)
                fg_gemm_pack(call->simd,
                             operand_matrix(call, FG_OPERAND_C, matrix, plan.b_columns, plan.c_columns),
                             call->scratch + plan.packed_c);
        }
        make_rows(call, &plan, matrix, first, FG_MIN(rows - first, BLOCK_ROWS));
    }
}
