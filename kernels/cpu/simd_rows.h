/* The part of simd_body.h that resamples rows and takes their softmax. */

enum {
    RESAMPLED_VECTORS = 4, /* that share the reading of a pair */
};

INLINE vector max_or_nan(vector a, vector b) {
    return choose(a <= splat(INFINITY), larger(a, b), a);
}

INLINE void resample_vectors(const fg_resampling *work, const float *pairs, size_t first, int count,
                             bool takes_max, float *out) {
    vector totals[RESAMPLED_VECTORS];
    FOR_EACH_SUM (count, RESAMPLED_VECTORS)
        totals[i] = splat(takes_max ? -INFINITY : 0);
    for (size_t tap = 0; tap < work->taps; tap++, pairs += 2) {
        if (pairs[0] < 0)
            continue;
        const float *in = work->in + (size_t)(int)pairs[0] * work->count + first;
        FOR_EACH_SUM (count, RESAMPLED_VECTORS) {
            vector value = load(in + (size_t)i * LANES);
            totals[i] =
                takes_max ? max_or_nan(value, totals[i]) : multiply_add(splat(pairs[1]), value, totals[i]);
        }
    }
    FOR_EACH_SUM (count, RESAMPLED_VECTORS)
        store(out + first + (size_t)i * LANES, totals[i]);
}

INLINE void resample_all(fg_resampling work, bool takes_max) {
    for (size_t output = 0; output < work.outputs; output++) {
        const float *pairs = work.pairs + 2 * output * work.taps;
        float *out = work.out + output * work.count;
        size_t first = 0;
        for (; first + (size_t)RESAMPLED_VECTORS * LANES <= work.count;
             first += (size_t)RESAMPLED_VECTORS * LANES)
            resample_vectors(&work, pairs, first, RESAMPLED_VECTORS, takes_max, out);
        for (; first < work.count; first += LANES)
            resample_vectors(&work, pairs, first, 1, takes_max, out);
    }
}

TARGET static void resample(const fg_resampling *resampling) {
    if (resampling->takes_max)
        resample_all(*resampling, true);
    else
        resample_all(*resampling, false);
}

/* The values are followed by room for the rest of their last line. Every family adds them as the lanes of a
 * line, and then adds the lanes. */
TARGET static void softmax(float *values, size_t count, float factor) {
    size_t padded = FG_ROUND_UP(count, FG_LINE);
    for (size_t i = count; i < padded; i++)
        values[i] = values[0];
    vector maxima = splat(-INFINITY);
    for (size_t i = 0; i < padded; i += LANES)
        maxima = larger(factor * load(values + i), maxima);
    float max = maxima[0];
    for (int lane = 1; lane < LANES; lane++)
        max = FG_MAX(max, maxima[lane]);

    for (size_t i = 0; i < padded; i += LANES) {
        vector x = factor * load(values + i) - max;
        exponential parts = split_exponential(x);
        store(values + i,
              choose(x < splat(-60), splat(0), multiply_add(parts.power, parts.rest, parts.power)));
    }
    for (size_t i = count; i < padded; i++)
        values[i] = 0;
    vector sums[LINE_VECTORS] = {0};
    for (size_t i = 0; i < padded; i += FG_LINE)
        UNROLLED_FOR (int v = 0; v < LINE_VECTORS; v++)
            sums[v] += load(values + i + (size_t)v * LANES);
    float sum = 0;
    UNROLLED_FOR (int lane = 0; lane < FG_LINE; lane++)
        sum += sums[lane / LANES][lane % LANES];
    for (size_t i = 0; i < padded; i += LANES)
        store(values + i, load(values + i) * (1 / sum));
}
