/* The part of simd_body.h that multiplies matrices. FG_GEMM_ROWS rows by one panel of columns stay in
 * registers from the first product to the last. A panel meets all rows while it is in the cache, and
 * meanwhile each group of rows prefetches its share of the next panel. */

enum {
    GEMM_COLUMNS = GEMM_VECTORS * LANES,
};

typedef struct {
    const float *weights;
    size_t first_column;
    size_t prefetch_step; /* floats for each row of weights */
} gemm_panel;

INLINE void prefetch_some(fg_prefetch_list *list) {
    for (size_t i = 0; i < list->step && list->count > 0; i++, list->runs++, list->count--)
        UNROLLED_FOR (size_t line = 0; line < FG_PREFETCH_LINES; line++)
            __builtin_prefetch(*list->runs + line * FG_LINE, 0, 2);
}

INLINE void gemm_tile(const fg_gemm *product, gemm_panel panel, size_t first_row, int rows, int vectors) {
    size_t width = (size_t)vectors * LANES, depth = product->depth;
    size_t ahead = product->weight_rows * width + first_row / FG_GEMM_ROWS * depth * panel.prefetch_step;
    if (product->prefetch)
        prefetch_some(product->prefetch);
    vector sums[FG_GEMM_ROWS][GEMM_VECTORS];
    UNROLLED_FOR (int r = 0; r < FG_GEMM_ROWS; r++)
        UNROLLED_FOR (int v = 0; v < GEMM_VECTORS; v++)
            sums[r][v] = splat(0);
    for (size_t tap = 0; tap < product->taps; tap++) {
        const float *in[FG_GEMM_ROWS];
        FOR_EACH_SUM (rows, FG_GEMM_ROWS)
            in[i] = product->rows[tap * product->row_count + first_row + (size_t)i] + product->offset;
        const float *weights = panel.weights + product->tap_rows[tap] * width, *next = weights + ahead;
        for (size_t k = 0; k < depth; k++, weights += width, next += panel.prefetch_step) {
            __builtin_prefetch(next, 0, 2);
            vector weight[GEMM_VECTORS];
            FOR_EACH_SUM (vectors, GEMM_VECTORS)
                weight[i] = load(weights + (size_t)i * LANES);
            UNROLLED_FOR (int r = 0; r < FG_GEMM_ROWS; r++)
                FOR_EACH_SUM (r < rows ? vectors : 0, GEMM_VECTORS)
                    sums[r][i] = multiply_add(splat(in[r][k]), weight[i], sums[r][i]);
        }
    }
    size_t stride = product->out_stride;
    float *out = product->out + first_row * stride + panel.first_column;
    UNROLLED_FOR (int r = 0; r < FG_GEMM_ROWS; r++)
        FOR_EACH_SUM (r < rows ? vectors : 0, GEMM_VECTORS)
            store(out + (size_t)r * stride + (size_t)i * LANES, sums[r][i]);
}

INLINE void gemm_all_rows(const fg_gemm *product, gemm_panel panel, int vectors) {
    size_t row = 0;
    for (; row + FG_GEMM_ROWS <= product->row_count; row += FG_GEMM_ROWS)
        gemm_tile(product, panel, row, FG_GEMM_ROWS, vectors);
    UNROLLED_FOR (int rows = 1; rows < FG_GEMM_ROWS; rows++)
        if (row + (size_t)rows == product->row_count)
            gemm_tile(product, panel, row, rows, vectors);
}

TARGET static void gemm(const fg_gemm *product) {
    size_t step = FG_CEIL_DIV(GEMM_COLUMNS, FG_CEIL_DIV(product->row_count, FG_GEMM_ROWS));
    for (size_t first = 0; first < product->columns; first += GEMM_COLUMNS) {
        gemm_panel panel = {product->weights + first * product->weight_rows, first, step};
        size_t needed = FG_MIN(FG_CEIL_DIV(product->columns - first, LANES), GEMM_VECTORS);
        UNROLLED_FOR (int vectors = 1; vectors <= GEMM_VECTORS; vectors++)
            if (needed == (size_t)vectors)
                gemm_all_rows(product, panel, vectors);
    }
}
