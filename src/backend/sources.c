#include "backend/sources.h"

#include "shared/noise.h"

void fg_source_values(const fg_model *model, const fg_node *node, const fg_batch *batch, size_t position,
                      float *out) {
    size_t size = fg_shape_size(node->out);
    uint64_t index = fg_batch_index(batch, position);
    if (node->op == FG_OP_LABEL) {
        *out =
            (float)(batch->labels ? (uint64_t)batch->labels[position] : index % (uint64_t)model->class_count);
    } else if (node->op == FG_OP_NOISE) {
        for (size_t first = 0; first < size; first += 4) {
            float values[4];
            fg_noise_block(batch->seeding.seed, index, node->start, node->uniform, (uint32_t)(first / 4),
                           values);
            memcpy(out + first, values, FG_MIN(size - first, 4) * sizeof *out);
        }
    } else if (batch->latents) {
        memcpy(out, batch->latents + position * (size_t)model->row_size + node->start, size * sizeof *out);
    } else {
        fg_seeded_latent(batch->seeding, index, size, out);
    }
}
