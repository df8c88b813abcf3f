#include "graph/batch.h"

#include "shared/noise.h"

#include <inttypes.h>

void fg_source_values(const fg_model *model, const fg_invocation *invocation, const fg_node *node,
                      const fg_batch *batch, size_t position, float *out) {
    size_t size = fg_shape_size(node->out);
    uint64_t index = fg_batch_index(batch, position);
    if (node->op == FG_OP_LABEL) {
        *out =
            (float)(batch->labels ? (uint64_t)batch->labels[position] : index % (uint64_t)model->class_count);
    } else if (node->op == FG_OP_NOISE) {
        for (size_t first = 0; first < size; first += 4) {
            float values[4];
            fg_noise_block(batch->seeding.seed, index, invocation->noise_stream + node->source.index,
                           node->source.uniform, (uint32_t)(first / 4), values);
            memcpy(out + first, values, FG_MIN(size - first, 4) * sizeof *out);
        }
    } else if (node->op == FG_OP_ARGUMENT) {
        memcpy(out, invocation->arguments + node->source.index, size * sizeof *out);
    } else if (batch->latents) {
        memcpy(out, batch->latents + position * (size_t)model->row_size + node->source.index,
               size * sizeof *out);
    } else {
        fg_seeded_latent(batch->seeding, index, size, out);
    }
}

fg_status fg_batch_not_finite(const fg_model *model, const fg_invocation *invocation, const fg_batch *batch,
                              size_t position, fg_error *error) {
    char where[80] = "";
    const char *network = model->networks[invocation->network].name;
    if (invocation->step)
        snprintf(where, sizeof where, " at step %d (%s)", invocation->step, network);
    else if (fg_model_is_list(model))
        snprintf(where, sizeof where, " (%s)", network);
    return FG_FAIL(error, FG_BAD_INPUT,
                   "image %" PRIu64
                   " holds NaN or infinity%s: its latent or the model's weights overflow float32",
                   fg_batch_index(batch, position), where);
}
