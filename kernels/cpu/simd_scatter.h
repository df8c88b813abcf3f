/* The part of simd_body.h with the inner loops of scatter.h. */

enum {
    PANEL_VECTORS = FG_PANEL_LINES * LINE_VECTORS,
    DENSE_PIXELS = 3,
};

TARGET static void find_nonzeros(const float *in, size_t pixels, size_t channels, uint64_t *masks) {
    for (size_t first = 0; first < channels; first += FG_BLOCK_CHANNELS) {
        size_t count = FG_MIN(channels - first, (size_t)FG_BLOCK_CHANNELS);
        uint64_t inside = UINT64_MAX >> (FG_BLOCK_CHANNELS - count);
        for (size_t pixel = 0; pixel < pixels; pixel++) {
            uint64_t mask = 0;
            for (size_t c = 0; c < count; c += LANES)
                mask |= nonzero_bits(load(in + pixel * channels + first + c)) << c;
            *masks++ = mask & inside;
        }
    }
}

INLINE void add_to_sums(const fg_block *block, fg_site site, int index, vector sum) {
    float *to = block->sums + site.target + block->offsets[index / LINE_VECTORS] +
                (size_t)index % LINE_VECTORS * LANES;
    store(to, load(to) + sum);
}

/* The next block's weights follow this one's. Fetching a few lines at each site hides the trip from L3. */
INLINE void prefetch_next_block(const fg_block *block, size_t site, int lines) {
    if (site >= 2 * (size_t)FG_BLOCK_CHANNELS)
        return;
    const float *next = block->weights + (2 * (size_t)block->channels + site) * (size_t)lines * FG_LINE / 2;
    UNROLLED_FOR (int line = 0; line < FG_CEIL_DIV(lines, 2); line++)
        __builtin_prefetch(next + (size_t)line * FG_LINE, 0, 2);
}

/* One pixel's nonzero channels into `count` of the panel's vectors, from `first` on. */
INLINE void multiply_sparse_part(const fg_block *block, fg_site site, int lines, int first, int count) {
    const float *in = block->in + site.pixel * block->pixel_stride;
    vector sums[SPARSE_VECTORS];
    FOR_EACH_SUM (count, SPARSE_VECTORS)
        sums[i] = splat(0);
    for (uint64_t mask = block->masks[site.pixel]; mask; mask &= mask - 1) {
        size_t channel = (size_t)__builtin_ctzll(mask);
        const float *weights = block->weights + channel * (size_t)lines * FG_LINE + (size_t)first * LANES;
        vector value = splat(in[channel]);
        FOR_EACH_SUM (count, SPARSE_VECTORS)
            sums[i] = multiply_add(value, load(weights + (size_t)i * LANES), sums[i]);
    }
    FOR_EACH_SUM (count, SPARSE_VECTORS)
        add_to_sums(block, site, first + i, sums[i]);
}

INLINE void multiply_sparse(const fg_block *block, int lines) {
    int vectors = lines * LINE_VECTORS;
    for (size_t site = 0; site < block->site_count; site++) {
        prefetch_next_block(block, site, lines);
        UNROLLED_FOR (int first = 0; first < vectors; first += SPARSE_VECTORS)
            multiply_sparse_part(block, block->sites[site], lines, first,
                                 FG_MIN(SPARSE_VECTORS, vectors - first));
    }
}

/* All channels of DENSE_PIXELS pixels, which share each load of weights. */
INLINE void multiply_dense_part(const fg_block *block, const float *in[], int lines, int first, int count,
                                vector tile[][PANEL_VECTORS]) {
    vector sums[DENSE_PIXELS][DENSE_VECTORS];
    UNROLLED_FOR (int p = 0; p < DENSE_PIXELS; p++)
        FOR_EACH_SUM (count, DENSE_VECTORS)
            sums[p][i] = splat(0);
    const float *weights = block->weights + (size_t)first * LANES;
    for (int channel = 0; channel < block->channels; channel++, weights += (size_t)lines * FG_LINE) {
        FOR_EACH_SUM (count, DENSE_VECTORS) {
            vector weight = load(weights + (size_t)i * LANES);
            KEEP_IN_REGISTER(weight);
            UNROLLED_FOR (int p = 0; p < DENSE_PIXELS; p++)
                sums[p][i] = multiply_add(splat(in[p][channel]), weight, sums[p][i]);
        }
    }
    UNROLLED_FOR (int p = 0; p < DENSE_PIXELS; p++)
        FOR_EACH_SUM (count, DENSE_VECTORS)
            tile[p][first + i] = sums[p][i];
}

INLINE void multiply_dense(const fg_block *block, int lines) {
    int vectors = lines * LINE_VECTORS;
    for (size_t start = 0; start < block->site_count; start += DENSE_PIXELS) {
        size_t pixels = FG_MIN((size_t)DENSE_PIXELS, block->site_count - start);
        const float *in[DENSE_PIXELS];
        UNROLLED_FOR (size_t p = 0; p < DENSE_PIXELS; p++) {
            in[p] = block->in + block->sites[start + FG_MIN(p, pixels - 1)].pixel * block->pixel_stride;
            prefetch_next_block(block, start + p, lines);
        }
        vector tile[DENSE_PIXELS][PANEL_VECTORS];
        UNROLLED_FOR (int first = 0; first < vectors; first += DENSE_VECTORS)
            multiply_dense_part(block, in, lines, first, FG_MIN(DENSE_VECTORS, vectors - first), tile);
        /* Pixel by pixel, so that the order of additions does not depend on where a tile starts. */
        for (size_t p = 0; p < pixels; p++)
            UNROLLED_FOR (int i = 0; i < vectors; i++)
                add_to_sums(block, block->sites[start + p], i, tile[p][i]);
    }
}

INLINE void multiply_lines(const fg_block *given, int lines) {
    uint32_t offsets[FG_PANEL_LINES];
    fg_block block = *given; /* copies that stores to the sums cannot alias */
    block.offsets = memcpy(offsets, given->offsets, (size_t)lines * sizeof offsets[0]);
    if (block.masks)
        multiply_sparse(&block, lines);
    else
        multiply_dense(&block, lines);
}

TARGET static void multiply(const fg_block *block) {
    UNROLLED_FOR (int lines = 1; lines <= FG_PANEL_LINES; lines++)
        if (block->lines == lines)
            multiply_lines(block, lines);
}
