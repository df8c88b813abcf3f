/* The part of simd_body.h that adds the blocks of Strassen's matrices. */

/* Sums as the lanes of a line, and then adds the lanes, so that every family gives the same result. */
TARGET static float sum_of_squares(const float *values, const float *factors, size_t count) {
    vector sums[LINE_VECTORS] = {0};
    for (size_t i = 0; i < count; i += FG_LINE)
        UNROLLED_FOR (int v = 0; v < LINE_VECTORS; v++) {
            vector x = load(values + i + (size_t)v * LANES) * load(factors + i + (size_t)v * LANES);
            sums[v] = multiply_add(x, x, sums[v]);
        }
    float sum = 0;
    UNROLLED_FOR (int lane = 0; lane < FG_LINE; lane++)
        sum += sums[lane / LANES][lane % LANES];
    return sum;
}

TARGET static void scale(const float *values, const float *factors, float factor, size_t count, float *out) {
    for (size_t i = 0; i < count; i += LANES)
        store(out + i, load(values + i) * load(factors + i) * factor);
}

TARGET static void strassen_input(const fg_strassen_term terms[2], size_t quarter, size_t count, float *out,
                                  size_t stride) {
    const fg_strassen_term first = terms[0], second = terms[1]; /* copies that stores cannot alias */
    for (size_t k = 0; k < count; k += LANES) {
        vector a[2][2];
        UNROLLED_FOR (int j = 0; j < 2; j++) {
            size_t at = (size_t)j * quarter + k;
            vector scales = load(first.channel_scales + at), others = load(second.channel_scales + at);
            UNROLLED_FOR (int i = 0; i < 2; i++)
                a[i][j] = multiply_add(load(first.pixels[i] + at) * scales, splat(first.factors[i]),
                                       load(second.pixels[i] + at) * others * second.factors[i]);
        }
        vector sums[FG_STRASSEN_PRODUCTS] = {a[0][0] + a[1][1], a[1][0] + a[1][1], a[0][0],          a[1][1],
                                             a[0][0] + a[0][1], a[1][0] - a[0][0], a[0][1] - a[1][1]};
        UNROLLED_FOR (int p = 0; p < FG_STRASSEN_PRODUCTS; p++)
            store(out + (size_t)p * stride + k, sums[p]);
    }
}

TARGET static void strassen_output(const float *in, size_t stride, size_t count,
                                   const fg_strassen_sum sums[2]) {
    const fg_strassen_sum targets[] = {sums[0], sums[1]};
    for (size_t k = 0; k < count; k += LANES) {
        vector m[FG_STRASSEN_PRODUCTS];
        UNROLLED_FOR (int p = 0; p < FG_STRASSEN_PRODUCTS; p++)
            m[p] = load(in + (size_t)p * stride + k);
        vector c[] = {(m[0] + m[3]) + (m[6] - m[4]), m[2] + m[4], m[1] + m[3], (m[0] - m[1]) + (m[2] + m[5])};
        UNROLLED_FOR (int t = 0; t < 2; t++) {
            if (!targets[t].values)
                continue;
            UNROLLED_FOR (size_t block = 0; block < FG_LENGTH(c); block++) {
                float *to = targets[t].values + block * targets[t].stride + k;
                store(to, targets[t].is_empty ? c[block] * targets[t].sign
                                              : multiply_add(c[block], splat(targets[t].sign), load(to)));
            }
        }
    }
}
