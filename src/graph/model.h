/* A model: a few networks, a few variables, and the list of invocations that makes an image with them. It
 * also says what its inputs and its result mean.
 *
 * A variable is an array of float32 for each image, and lasts for the whole list. A GAN is a list of one. */
#ifndef FG_GRAPH_MODEL_H
#define FG_GRAPH_MODEL_H

#include "base/class_name.h"
#include "graph/invocation.h"
#include "graph/network.h"
#include "shared/seeding.h"

enum {
    FG_MAX_IMAGE_CHANNELS = 4,
    FG_MAX_AXES = 8,
    FG_MAX_INPUTS = 64,
    FG_MAX_NETWORKS = 16,
    FG_MAX_VARIABLES = 32,
    FG_MAX_NOTES = 4,
    FG_PROBE_ROWS = 32,
    FG_RECIPE_BYTES = 8192,
    FG_NAME_BYTES = 128,
    FG_NOTE_BYTES = 320,
};

/* What a user states about a model before it is read. All zero gives the defaults. */
typedef struct {
    const char *output_name; /* which output is the image; NULL: the first */
    int latent_rank;         /* sides of the latent after the batch, for a model that leaves them symbolic */
    int latent_sides[FG_MAX_AXES];
    bool latent_sides_are_hint; /* they are ignored unless the model needs them and has that many axes */
    int input_count; /* inputs that the user feeds by name: none of them is taken for the latent or a label */
    const char *input_names[FG_MAX_INPUTS];
    int class_count; /* the classes, where the user states them; 0: not stated */
    bool wants_fingerprint;
    bool may_give_values; /* the output need not be an image, and then keeps its own axes */
} fg_model_options;

/* An input besides the latent and the label. Its values follow the latent in each image's row. */
typedef struct {
    char name[FG_NAME_BYTES];
    int offset, size; /* within the row */
    bool integer;     /* the file declares whole numbers */
    int index_limit;  /* they pick rows of a table of this many; 0: they do not, or it is not known */
} fg_model_input;

/* Something that the reader guessed or found odd, for the program to print. */
typedef struct {
    bool is_warning;
    char text[FG_NOTE_BYTES];
} fg_model_note;

typedef struct {
    int latent_size;
    int latent_rank, latent_sides[FG_MAX_AXES]; /* its axes after the batch */
    bool latent_is_integer;
    int latent_index_limit; /* both as in fg_model_input */
    int row_size;           /* floats that one image reads: the latent, then the named inputs */
    int input_count;
    fg_model_input inputs[FG_MAX_INPUTS];
    bool normalizes_latent; /* scaling the latent changes nothing */
    bool draws_noise;       /* images also depend on the batch's seed and on their indices */
    bool range_is_known;    /* the graph or the user gave `low` and `high`; otherwise they are a guess */
    bool rounds_output;     /* the graph rounds the image to whole numbers */
    int note_count;
    fg_model_note notes[FG_MAX_NOTES];

    /* Of the model's file and its external data, in the order of reading. Only with `wants_fingerprint`. */
    uint32_t source_crc32;
    uint64_t source_bytes;

    fg_distribution distribution; /* of the latents it expects */
    float low, high;              /* the range of its output values */
    float magnitude;              /* half the range that the graph itself gives; 0 if it gives none */
    int class_count;              /* 0: the model takes no label */
    fg_class_name *class_names;   /* one for each class, from malloc; NULL: they have none */

    char recipe[FG_RECIPE_BYTES]; /* a JSON object with all else that decides the images; or empty */

    int network_count, variable_count;
    fg_network networks[FG_MAX_NETWORKS];
    size_t variable_sizes[FG_MAX_VARIABLES + 1]; /* by their numbers, from 1 */
    fg_invocation_list invocations;
    int features; /* a variable that is delivered beside the image, to a batch that asks for it; 0: none */
    int scoring_networks; /* the last so many only score the image, and each list ends with one run of each */

    /* A short list that gives every network the kinds of input that the whole list does, for a GPU's probe.
     * Empty: the probe runs the whole list. */
    fg_invocation_list calibration;
    int probe_row_count;
    float *probe_rows; /* see fg_model_set_probe_rows */
} fg_model;

/* Describes a model of a uniform latent and values in [-1, 1]. The builder's output is the latent, its only
 * node. */
fg_builder fg_model_start(fg_model *model, int latent_size, fg_error *error);

/* Makes the model a list of one, whose network is the builder's, and frees the builder. Returns its status.
 */
fg_status fg_model_finish(fg_model *model, fg_builder *builder);

/* Moves a finished network into the model, or frees it on failure. */
fg_status fg_model_add_network(fg_model *model, fg_network *network, const char *name, int *index,
                               fg_error *error);

fg_status fg_model_add_variable(fg_model *model, size_t size, int *variable, fg_error *error);

/* model_verify.c: checks the lists against the networks and the variables. */
fg_status fg_model_verify(const fg_model *model, fg_error *error);

/* Whether seeded latents would tell a GPU's probe too little about the user's inputs: the model has named
 * inputs, or its latent is a map, as an image or a decoder's input is. */
bool fg_model_wants_probe_rows(const fg_model *model);

/* Copies up to FG_PROBE_ROWS of the user's rows for a GPU's probe. They decide the last bits of every image,
 * so they must follow from the input files alone, never from the part that a job makes; spread them evenly
 * over the files. A caller that gets its rows call by call sets none, and a GPU then keeps to the arithmetic
 * that needs no probe of them. */
fg_status fg_model_set_probe_rows(fg_model *model, const float *rows, int count, fg_error *error);

/* Safe on a zeroed model. */
void fg_model_free(fg_model *model);

/* model_bytes.c: all of a model but its constants as bytes from malloc, which another process of this build
 * can read. */
fg_status fg_model_serialize(const fg_model *model, void **bytes, size_t *size, fg_error *error);

/* Leaves each network's `constants` NULL. The caller allocates them with malloc, and fg_model_free frees
 * them. */
fg_status fg_model_deserialize(const void *bytes, size_t size, fg_model *model, fg_error *error);

/* Adds a note, unless there is no room. */
void fg_model_add_note(fg_model *model, bool is_warning, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The layers of all networks are numbered together, in the order of the networks. */
int fg_model_first_layer_of(const fg_model *model, int network);
const fg_node *fg_model_layer(const fg_model *model, int layer);

/* The network that holds a layer, and the layer's index in that network's graph. */
int fg_model_find_layer(const fg_model *model, int layer, int *node);

static inline int fg_model_layer_count(const fg_model *model) {
    return fg_model_first_layer_of(model, model->network_count);
}

static inline const char *fg_model_layer_kind(const fg_model *model, int layer) {
    return fg_op_name(fg_model_layer(model, layer)->op);
}

static inline double fg_model_layer_flops(const fg_model *model, int layer) {
    return fg_node_flops(fg_model_layer(model, layer));
}

double fg_model_flops(const fg_model *model); /* for one image, over the whole list */
size_t fg_model_constant_bytes(const fg_model *model);

/* Whether an image takes more than one run of a network. */
static inline bool fg_model_is_list(const fg_model *model) {
    return model->invocations.count > 1;
}

/* How many invocations of one of the model's lists make the image, without scoring it. */
static inline int fg_model_image_invocations(const fg_model *model, const fg_invocation_list *list) {
    return list->count - model->scoring_networks;
}

static inline bool fg_model_is_sampler(const fg_model *model) {
    return fg_model_image_invocations(model, &model->invocations) > 1;
}

static inline const fg_invocation_list *fg_model_calibration(const fg_model *model) {
    return model->calibration.count ? &model->calibration : &model->invocations;
}

/* The shape of the result, which the last invocation makes. */
static inline fg_shape fg_model_image(const fg_model *model) {
    return fg_network_output(&model->networks[model->invocations.at[model->invocations.count - 1].network]);
}

/* A seed's latents, as the model expects them. */
static inline fg_seeding fg_model_seeding(const fg_model *model, uint64_t seed) {
    return (fg_seeding){seed, model->distribution, 1};
}

#endif
