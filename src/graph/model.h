/* A generator: its graph, its parameters, and what its inputs and its output mean. */
#ifndef FG_GRAPH_MODEL_H
#define FG_GRAPH_MODEL_H

#include "graph/builder.h"
#include "shared/seeding.h"

enum {
    FG_MAX_IMAGE_CHANNELS = 4,
    FG_MAX_AXES = 8,
    FG_MAX_INPUTS = 64,
    FG_MAX_NOTES = 4,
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
    int latent_rank, latent_sides[FG_MAX_AXES]; /* its axes after the batch */
    int row_size; /* floats that one image reads: the latent, then the further inputs */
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

    /* The layers are the graph's last nodes. Those before them only put the inputs together. */
    fg_graph graph;
    int layer_count;

    size_t parameter_count;
    float *parameters; /* from malloc; each constant starts at a multiple of 16 floats */
} fg_model;

/* Reads a course network or an ONNX file, told by content. On failure nothing is left to free.
 * `options` may be NULL. */
fg_status fg_model_read(const char *path, const fg_model_options *options, fg_model *model, fg_error *error);

/* Describes a model of a uniform latent and values in [-1, 1]. The builder's output is the latent, its only
 * node. */
fg_builder fg_model_start(fg_model *model, int latent_size, fg_error *error);

/* Moves the builder's graph and constants into the model, and frees the builder. Returns its status. */
fg_status fg_model_finish(fg_model *model, fg_builder *builder);

/* A builder that holds a copy of the model's graph and borrows its parameters. */
fg_builder fg_model_reopen(const fg_model *model, fg_error *error);

/* Safe on a zeroed model. */
void fg_model_free(fg_model *model);

/* All of a model but its parameters as bytes from malloc, which another process of this build can read. */
fg_status fg_model_serialize(const fg_model *model, void **bytes, size_t *size, fg_error *error);

/* Leaves `parameters` NULL. The caller allocates them with malloc, and fg_model_free frees them. */
fg_status fg_model_deserialize(const void *bytes, size_t size, fg_model *model, fg_error *error);

/* Adds a note, unless there is no room. */
void fg_model_add_note(fg_model *model, bool is_warning, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The index in the graph of the first layer. */
static inline int fg_model_first_layer(const fg_model *model) {
    return model->graph.node_count - model->layer_count;
}

static inline const fg_node *fg_model_layer(const fg_model *model, int layer) {
    return &model->graph.nodes[fg_model_first_layer(model) + layer];
}

static inline const char *fg_model_layer_kind(const fg_model *model, int layer) {
    return fg_op_name(fg_model_layer(model, layer)->op);
}

static inline double fg_model_layer_flops(const fg_model *model, int layer) {
    return fg_node_flops(fg_model_layer(model, layer));
}

double fg_model_flops(const fg_model *model); /* per image */

static inline fg_shape fg_model_image(const fg_model *model) {
    return fg_value_shape(&model->graph, model->graph.output);
}

/* A seed's latents, as the model expects them. */
static inline fg_seeding fg_model_seeding(const fg_model *model, uint64_t seed) {
    return (fg_seeding){seed, model->distribution, 1};
}

static inline float *fg_model_constant(const fg_model *model, fg_operand operand) {
    return model->parameters + model->graph.values[operand.value].offset + operand.offset;
}

#endif
