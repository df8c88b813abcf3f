/* A network that is read as a part of a sampler, and not as a whole generator.
 *
 * A reader fills an fg_model with the one network, its latent's sides, its named inputs and its
 * fingerprint. The network reads its map from a variable, with the channels last, and a denoiser reads its
 * time from an argument. A denoiser's output also has its channels last, and may have any number of them. */
#ifndef FG_IMPORT_ROLE_H
#define FG_IMPORT_ROLE_H

#include "graph/model.h"

enum {
    FG_MAX_LISTED = 1024,
    FG_SAMPLE_INPUT = 0,
    FG_TIME_ARGUMENT = 0,
};

typedef struct {
    int count;
    double at[FG_MAX_LISTED];
} fg_number_list;

/* A decoder takes latent / scale + shift. Each list has one number, or one for each channel; empty: not
 * known. */
typedef struct {
    fg_number_list scale, shift;
} fg_latent_scaling;

typedef enum {
    FG_ROLE_GENERATOR,
    FG_ROLE_DENOISER,
    FG_ROLE_DECODER,
} fg_role_kind;

/* The caller sets the kind, and the reader the rest. */
typedef struct {
    fg_role_kind kind;
    bool time_is_whole;
    int label_rows;            /* the labels that it accepts, with any null class; 0: it takes none */
    int class_count;           /* those that are real classes; 0: the file does not tell */
    bool label_is_one_hot;     /* the class after the last is then a vector of zeros */
    fg_latent_scaling scaling; /* an autoencoder's own */
} fg_role;

/* The shape of a latent whose sides are C, H, W. */
static inline fg_shape fg_latent_map(const fg_model *model) {
    return (fg_shape){model->latent_sides[1], model->latent_sides[2], model->latent_sides[0]};
}

#endif
