#include "backend/gpu/abilities.h"

const char *const fg_family_names[FG_FAMILY_COUNT] = {[FG_FAMILY_FP32] = "fp32",
                                                      [FG_FAMILY_MMA] = "mma",
                                                      [FG_FAMILY_CUBLAS] = "cublas",
                                                      [FG_FAMILY_SM90_SPLIT] = "split",
                                                      [FG_FAMILY_SM90] = "sm90"};

/* Generation 8 truncates after every 8 products and later ones after every 16. The losses are in units of
 * 2^-24, from an emulation of each. */
fg_gpu_abilities fg_gpu_abilities_of(int architecture, int multiprocessors) {
    int generation = architecture / 10;
    return (fg_gpu_abilities){.family = architecture == 90 ? FG_FAMILY_SM90
                                        : generation == 10 ? FG_FAMILY_CUBLAS
                                        : generation >= 8  ? FG_FAMILY_MMA
                                                           : FG_FAMILY_FP32,
                              .multiprocessors = multiprocessors,
                              .shared_bytes = (generation == 9 || generation == 10 ? 227 : 99) << 10,
                              .truncation_loss = (generation == 8 ? 0.73f : 0.54f) * 0x1p-24f};
}

fg_status fg_gpu_limit_family(const fg_device_options *options, fg_gpu_abilities *abilities,
                              fg_error *error) {
    if (options->precision == FG_PRECISION_FP32)
        abilities->family = FG_FAMILY_FP32;
    if (!options->kernels)
        return FG_OK;
    for (fg_family family = 0; family < FG_FAMILY_COUNT; family++)
        if (strcmp(options->kernels, fg_family_names[family]) == 0) {
            abilities->family = FG_MIN(abilities->family, family);
            return FG_OK;
        }
    return FG_FAIL(error, FG_BAD_INPUT,
                   "kernels '%s' are unknown on a GPU (expected sm90, split, cublas, mma or fp32)",
                   options->kernels);
}
