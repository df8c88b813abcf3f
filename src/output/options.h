/* What a run's files hold. The options are the same on every process. */
#ifndef FG_OUTPUT_OPTIONS_H
#define FG_OUTPUT_OPTIONS_H

#include "base/class_name.h"
#include "base/error.h"
#include "base/words.h"
#include "output/input_names.h"
#include "shared/encoding.h"
#include "shared/layer.h"
#include "shared/pixels.h"

#include <stdbool.h>

enum {
    FG_MAX_OUTPUTS = FG_MAX_WORDS,
    FG_MAX_TARGETS = FG_MAX_OUTPUTS + 1, /* the outputs, and shards of latents */
    FG_MAX_SHARDS = 1000000,
};

typedef enum {
    FG_WRITE_ROOT,
    FG_WRITE_RANKS,
} fg_write_mode;

/* All zero gives a square of tiles at their own size. */
typedef struct {
    int columns, padding, scale;
} fg_sheet_layout;

/* The command line fills the first part, and the job the rest. A copy shares the strings of its original. */
typedef struct {
    fg_words names;                      /* there may be none; "-" is standard output */
    const char *endings[FG_MAX_OUTPUTS]; /* an ending that is not NULL sets that name's format */
    const char *default_ending;          /* for names that end in no known way; may be NULL */
    const char *save_latents;            /* one file, or with a %d one for each shard; may be NULL */
    const char *class_names;             /* a file with a line for each class; may be NULL */
    fg_dtype dtype;                      /* of arrays */
    fg_quantize_rule quantize;
    fg_encoding encoding; /* of the images in tars, zips and folders */
    fg_sheet_layout sheet;
    double frames_per_second;
    bool rgb;           /* grey images get three channels */
    bool class_folders; /* a folder has a subfolder for each class */
    bool with_latents;  /* a tar has each image's latent */

    uint64_t shard_size; /* 0: not sharded */
    fg_write_mode write;
    bool resume;
    bool mix_arithmetic;   /* a resumed run may keep shards that were made with other arithmetic */
    bool no_flush;         /* files may get their names before they are on the disk */
    bool insists_on_flush; /* the user named the default, which contradicts `no_flush` */
    bool is_timed; /* the course's timer runs while images are written, so flushing waits for the end */
    bool discard;  /* images are made as for these outputs, but the job writes none */

    /* The rest comes from the model and the latents. */
    fg_shape image;
    fg_quantizer quantizer;
    int class_count;                  /* 0: the model takes no label */
    fg_class_name *model_class_names; /* one for each class; may be NULL */
    int latent_size, row_size;
    uint64_t image_count;
    uint64_t first; /* this or `indices` numbers the images' names */
    const char *indices;
    const fg_input_names *input_names; /* NULL: the names are those numbers */
    uint64_t images_per_latent; /* the steps of a walk, or the classes; they fill a sheet's row. 0: one */

    int threads; /* at least 1 */
    int gpus;    /* of this process */

    void (*note)(const char *format, ...) __attribute__((format(printf, 1, 2)));
    void (*warn)(const char *format, ...) __attribute__((format(printf, 1, 2)));
} fg_output_options;

/* What a format does. */
enum {
    FG_FORMAT_IS_ARRAY = 1 << 0, /* it holds the values as they are, so that writing is all its cost */
    FG_FORMAT_IS_SHEET = 1 << 1,
    FG_FORMAT_IS_FOLDER = 1 << 2,
    FG_FORMAT_IS_ANIMATION = 1 << 3,
    FG_FORMAT_IS_JPEG = 1 << 4,
    FG_FORMAT_HAS_FILES = 1 << 5, /* a PNG or JPEG for each image */
    FG_FORMAT_HAS_LABELS = 1 << 6,
    FG_FORMAT_HAS_LATENTS = 1 << 7, /* if they are asked for */
    FG_FORMAT_STREAMS = 1 << 8,     /* it is written from its start to its end, so a pipe can take it */
};

/* What the outputs need of the chunks that they are given. */
typedef struct {
    fg_dtype dtype;     /* of the pixels */
    bool takes_encoded; /* every output also takes images that are already in the options' encoding */
    bool latents;
    bool records_settings;           /* an output records what made it, which needs the model's fingerprint */
    bool quantizes;                  /* an output stores the values as bytes */
    bool uses_default_ending;        /* an output has that ending's format */
    unsigned traits[FG_MAX_OUTPUTS]; /* of each output: FG_FORMAT_ bits */
    const char *endings[FG_MAX_OUTPUTS]; /* of each output's format */
} fg_output_needs;

/* Checks the names. It touches no file and needs nothing of the model, so it can run first. */
fg_status fg_output_check(const fg_output_options *options, fg_output_needs *needs, fg_error *error);

/* Whether the path's last part holds a %d or %06d. */
bool fg_output_is_pattern(const char *path);

/* The one file for all the run's latents, or NULL if there is none or each shard has its own. */
const char *fg_output_latents_file(const fg_output_options *options);

#endif
