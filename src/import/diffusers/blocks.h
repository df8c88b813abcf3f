/* The blocks that diffusers' UNets and autoencoders share. */
#ifndef FG_IMPORT_DIFFUSERS_BLOCKS_H
#define FG_IMPORT_DIFFUSERS_BLOCKS_H

#include "import/diffusers/config.h"
#include "import/diffusers/module.h"

typedef struct {
    int groups;
    double epsilon;
    fg_function_kind activation;
    int head_size;         /* 0: one head */
    int attention_groups;  /* 0: attention has no norm */
    double output_divisor; /* of each sum with a residual */
    const fg_tensor *time; /* the embedding after the activation; NULL: there is none */
    bool time_modulates;   /* it scales and shifts the second norm, and is not just added before it */
} fg_block_settings;

typedef enum {
    FG_RESAMPLE_NONE,
    FG_RESAMPLE_UP,
    FG_RESAMPLE_DOWN,
} fg_resampling;

/* Reads the keys `norm_num_groups` and `act_fn`. The rest is as an autoencoder has it. */
fg_block_settings fg_block_settings_read(fg_config *config);

/* ResnetBlock2D. */
fg_tensor fg_block_resnet(fg_module module, const fg_block_settings *settings, fg_tensor x, int channels,
                          fg_resampling resampling);

/* Attention among a map's pixels, with its norm and its residual. */
fg_tensor fg_block_attention(fg_module module, const fg_block_settings *settings, fg_tensor x);

/* UNetMidBlock2D. */
fg_tensor fg_block_middle(fg_module module, const fg_block_settings *settings, fg_tensor x,
                          bool has_attention);

/* Upsample2D, as the first of the module's upsamplers. */
fg_tensor fg_block_upsample(const fg_module *module, fg_tensor x);

/* The last norm, SiLU and the last convolution. */
fg_tensor fg_block_head(const fg_module *module, const fg_block_settings *settings, fg_tensor x,
                        int channels);

#endif
