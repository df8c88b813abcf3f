/* The random noise of a model. Users rely on these values, so nothing here may ever change.
 *
 * They come from Philox as latents do (shared/philox.h), with the counter (block, 1 + stream, image low,
 * image high). A stream is the number of a random operator among those that the model runs, counted from 0.
 */
#ifndef FG_SHARED_NOISE_H
#define FG_SHARED_NOISE_H

#include "shared/philox.h"

#include <stdbool.h>

/* Elements 4 * block to 4 * block + 3 of one image's noise: standard normal, or uniform in [-1, 1]. */
FG_INLINE void fg_noise_block(uint64_t seed, uint64_t image, int stream, bool uniform, uint32_t block,
                              float values[4]) {
    uint32_t words[4] = {block, 1 + (uint32_t)stream, (uint32_t)image, (uint32_t)(image >> 32)};
    fg_philox(seed, words);
    for (int i = 0; i < 4; i++) {
        float value = fg_uniform_from_word(words[i]);
        values[i] = uniform ? value : fg_normal_from_uniform(value);
    }
}

#endif
