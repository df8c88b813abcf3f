/* A generator: a chain of layers over one block of parameters, with batch norm already folded in. */
#ifndef FG_GRAPH_MODEL_H
#define FG_GRAPH_MODEL_H

#include "base/error.h"
#include "shared/layer.h"
#include "shared/seeding.h"

#include <stdbool.h>

enum {
    FG_MAX_LAYERS = 128,
    FG_MAX_IMAGE_CHANNELS = 4,
    FG_MAX_MAP_SIZE = 1 << 28,   /* values in one image's feature map */
    FG_MAX_PARAMETERS = 1 << 30, /* 4-byte words */
};

enum {
    FG_MAX_AXES = 8,
    FG_MAX_INPUTS = 16,
    FG_MAX_NOTES = 4,
    FG_NAME_BYTES = 128,
    FG_NOTE_BYTES = 320,
};

/* What a user states about a model before it is read. All zero gives the defaults. */
typedef struct {
    const char *output_name; /* which output is the image; NULL: the first */
    int latent_rank;         /* sides of the latent after the batch, for a model that leaves them symbolic */
    int latent_sides[FG_MAX_AXES];
    int input_count; /* inputs that the user feeds by name: none of them is taken for the latent or a label */
    const char *input_names[FG_MAX_INPUTS];
    bool wants_fingerprint;
} fg_model_options;

/* An input besides the latent and the label. Its values follow the latent in each image's row. */
typedef struct {
    char name[FG_NAME_BYTES];
    int offset, size; /* within the row */
    bool integer;     /* the file declares whole numbers */
} fg_model_input;

/* Something that the reader guessed or found odd, for the program to print. */
typedef struct {
    bool is_warning;
    char text[FG_NOTE_BYTES];
} fg_model_note;

typedef struct {
    int latent_size;
    int row_size; /* floats that one image reads: the latent, then the further inputs */
    int input_count;
    fg_model_input inputs[FG_MAX_INPUTS];
    bool normalizes_latent; /* scaling the latent changes nothing */
    bool draws_noise;       /* images also depend on the batch's seed and on their indices */
    bool range_is_known;    /* the graph or the user gave `low` and `high`; otherwise they are a guess */
    int note_count;
    fg_model_note notes[FG_MAX_NOTES];

    /* Of the model's file and its external data, in the order of reading. Only with `wants_fingerprint`. */
    uint32_t source_crc32;
    uint64_t source_bytes;

    fg_distribution distribution; /* of the latents it expects */
    float low, high;              /* the range of its output values */

    /* A conditional model's first layer reads the latent followed by the label's row of a table. */
    int class_count;       /* 0: the model takes no label */
    int label_size;        /* values in a row */
    bool label_multiplies; /* the row is as long as the latent, and is read multiplied by it */
    size_t label_table;    /* offset of [class_count][label_size] in the parameters */

    int layer_count;
    fg_layer layers[FG_MAX_LAYERS];

    size_t parameter_count;
    float *parameters; /* from malloc; each array starts at a multiple of 16 words */
} fg_model;

/* Reads a course network or an ONNX file, told by content. On failure nothing is left to free.
 * `options` may be NULL. */
fg_status fg_model_read(const char *path, const fg_model_options *options, fg_model *model, fg_error *error);

/* All of a model but its parameters as bytes from malloc, which another process of this build can read. */
fg_status fg_model_serialize(const fg_model *model, void **bytes, size_t *size, fg_error *error);

/* Leaves `parameters` NULL. The caller allocates them with malloc, and fg_model_free frees them. */
fg_status fg_model_deserialize(const void *bytes, size_t size, fg_model *model, fg_error *error);

/* A layer is a node of the graph that a device computes, and there are `layer_count` of them. */
const char *fg_model_layer_kind(const fg_model *model, int layer);
double fg_model_layer_flops(const fg_model *model, int layer);

/* Frees the parameters. Safe on a zeroed model. */
void fg_model_free(fg_model *model);

static inline fg_shape fg_model_image(const fg_model *model) {
    return model->layers[model->layer_count - 1].out;
}

/* A seed's latents, as the model expects them. */
static inline fg_seeding fg_model_seeding(const fg_model *model, uint64_t seed) {
    return (fg_seeding){seed, model->distribution, 1};
}

/* Values that the first layer reads. */
static inline size_t fg_model_input_size(const fg_model *model) {
    return (size_t)model->latent_size + (size_t)model->label_size;
}

/* What a conditional model reads after the latent. */
static inline const float *fg_model_label_row(const fg_model *model, size_t label) {
    return model->parameters + model->label_table + label * (size_t)model->label_size;
}

/* Values in the largest feature map of one image, the input and the image included. */
size_t fg_model_largest_map(const fg_model *model);

double fg_model_flops(const fg_model *model); /* per image */

/* Building. Both calls may move `parameters`. */

/* Adds `count` zeroed words to the parameters. */
fg_status fg_model_add_parameters(fg_model *model, size_t count, size_t *offset, fg_error *error);

/* Checks the layer's sizes and appends it, with zeroed weights and bias for the caller to fill. */
fg_status fg_model_add_layer(fg_model *model, fg_layer layer, fg_layer **added, fg_error *error);

/* Makes a DENSE, CONV or TCONV layer compute y * scale[i % period] + shift[i % period] before its activation,
 * i counting its biases. This is how batch norm is folded. */
void fg_model_fold_affine(fg_model *model, const fg_layer *layer, const double *scale, const double *shift,
                          size_t period);

/* Facts about one layer. */
bool fg_layer_is_convolution(const fg_layer *layer); /* CONV or TCONV */
size_t fg_layer_weight_count(const fg_layer *layer);
size_t fg_layer_bias_count(const fg_layer *layer);
double fg_layer_flops(const fg_layer *layer); /* per image, without taps that fall outside it */
const char *fg_layer_name(const fg_layer *layer);

#endif
