/* The part of simd_body.h with the transforms of Winograd's F(4 x 4, 3 x 3). Each is done along the columns
 * and then along the rows, on a vector of channels. The six points are 0, a, -a, b, -b and infinity. */

INLINE vector scale_add(float factor, vector x, vector y) {
    return multiply_add(splat(factor), x, y);
}

INLINE void transform_inputs(const vector d[FG_WINOGRAD_INPUTS], vector points[FG_WINOGRAD_INPUTS]) {
    const float a = FG_WINOGRAD_A, b = FG_WINOGRAD_B, aa = a * a, bb = b * b;
    vector even_a = scale_add(-bb, d[2], d[4]), odd_a = scale_add(-bb, d[1], d[3]);
    vector even_b = scale_add(-aa, d[2], d[4]), odd_b = scale_add(-aa, d[1], d[3]);
    points[0] = scale_add(aa * bb, d[0], scale_add(-aa - bb, d[2], d[4]));
    points[1] = scale_add(a, odd_a, even_a);
    points[2] = scale_add(-a, odd_a, even_a);
    points[3] = scale_add(b, odd_b, even_b);
    points[4] = scale_add(-b, odd_b, even_b);
    points[5] = scale_add(aa * bb, d[1], scale_add(-aa - bb, d[3], d[5]));
}

INLINE void transform_products(const vector m[FG_WINOGRAD_INPUTS], vector outputs[FG_WINOGRAD_OUTPUTS]) {
    const float a = FG_WINOGRAD_A, b = FG_WINOGRAD_B;
    vector even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    outputs[0] = m[0] + even_a + even_b;
    outputs[1] = scale_add(a, odd_a, b * odd_b);
    outputs[2] = scale_add(a * a, even_a, b * b * even_b);
    outputs[3] = scale_add(a * a * a, odd_a, scale_add(b * b * b, odd_b, m[5]));
}

TARGET static void winograd_input(const float *const *in, size_t channels, float *out, size_t stride) {
    for (size_t c = 0; c < channels; c += LANES) {
        vector rows[FG_WINOGRAD_INPUTS][FG_WINOGRAD_INPUTS], line[FG_WINOGRAD_INPUTS],
            points[FG_WINOGRAD_INPUTS];
        UNROLLED_FOR (int x = 0; x < FG_WINOGRAD_INPUTS; x++) {
            UNROLLED_FOR (int y = 0; y < FG_WINOGRAD_INPUTS; y++)
                line[y] = load(in[y * FG_WINOGRAD_INPUTS + x] + c);
            transform_inputs(line, points);
            UNROLLED_FOR (int y = 0; y < FG_WINOGRAD_INPUTS; y++)
                rows[y][x] = points[y];
        }
        float *to = out + c;
        for (int y = 0; y < FG_WINOGRAD_INPUTS; y++) {
            transform_inputs(rows[y], points);
            UNROLLED_FOR (int x = 0; x < FG_WINOGRAD_INPUTS; x++, to += stride)
                store(to, points[x]);
        }
    }
}

TARGET static void winograd_output(const float *const *in, size_t offset, size_t channels, float *out,
                                   size_t stride) {
    for (size_t c = 0; c < channels; c += LANES) {
        vector rows[FG_WINOGRAD_OUTPUTS][FG_WINOGRAD_INPUTS], line[FG_WINOGRAD_INPUTS],
            outputs[FG_WINOGRAD_OUTPUTS];
        UNROLLED_FOR (int x = 0; x < FG_WINOGRAD_INPUTS; x++) {
            UNROLLED_FOR (int y = 0; y < FG_WINOGRAD_INPUTS; y++)
                line[y] = load(in[y * FG_WINOGRAD_INPUTS + x] + offset + c);
            transform_products(line, outputs);
            UNROLLED_FOR (int y = 0; y < FG_WINOGRAD_OUTPUTS; y++)
                rows[y][x] = outputs[y];
        }
        float *to = out + c;
        for (int y = 0; y < FG_WINOGRAD_OUTPUTS; y++) {
            transform_products(rows[y], outputs);
            UNROLLED_FOR (int x = 0; x < FG_WINOGRAD_OUTPUTS; x++, to += stride)
                store(to, outputs[x]);
        }
    }
}
