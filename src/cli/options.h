/* The command line. A new option is a field here and an entry in option_table.c. */
#ifndef FG_CLI_OPTIONS_H
#define FG_CLI_OPTIONS_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FG_MAX_WORDS = 16, /* outputs of one run, and operands */
    FG_NOT_GIVEN = -1,
};

/* Each command has a bit, by which an option says where it applies. */
enum {
    FG_FOR_COURSE = 1 << 0,
    FG_FOR_GENERATE = 1 << 1,
    FG_FOR_COMPARE = 1 << 2,
    FG_FOR_INSPECT = 1 << 3,
    FG_FOR_BENCH = 1 << 4,
};

typedef enum {
    FG_WRITE_ROOT,
    FG_WRITE_RANKS,
} fg_write_mode;

typedef enum {
    FG_MPI_BUFFERS_HOST,
    FG_MPI_BUFFERS_DEVICE,
} fg_mpi_buffers;

typedef struct {
    int count;
    const char *words[FG_MAX_WORDS];
} fg_words;

/* What was not given is NULL, false or 0, unless a default is noted. */
typedef struct {
    fg_words operands, outputs;

    const char *model; /* NULL: the bundled network */
    double range[2];
    int image_shape[3];

    const char *latents, *indices, *labels, *save_latents;
    uint64_t count, first, seed, interpolate;
    int distribution; /* fg_distribution; default FG_NOT_GIVEN */
    int label;        /* default FG_NOT_GIVEN */
    double truncate;  /* default 1 */

    const char *devices; /* default "auto" */
    const char *kernels;
    int precision; /* fg_precision */
    int memory;    /* fg_memory */
    int batch, threads, streams;
    int mpi_buffers; /* fg_mpi_buffers */

    int dtype;    /* fg_dtype */
    int quantize; /* fg_quantize_rule */
    int write;    /* fg_write_mode */
    uint64_t shard_size;
    bool resume, discard;

    const char *layers;
    double seconds; /* default 1 */
    int check;      /* default 16 */
    bool upload_latents;

    double tolerance; /* default 1e-3 */

    const char *trace;
    bool quiet, verbose, json, help;

    uint64_t given; /* a bit for each entry of the table */
} fg_options;

typedef enum {
    FG_OPTION_FLAG,   /* bool */
    FG_OPTION_TEXT,   /* const char * */
    FG_OPTION_WORDS,  /* fg_words: the option may be repeated */
    FG_OPTION_CHOICE, /* int: the position of the word in `value`, which reads "a|b|c" */
    FG_OPTION_INT,    /* int, from `least` to `most` */
    FG_OPTION_UINT64, /* uint64_t, from `least` to `most` */
    FG_OPTION_REAL,   /* double, finite and not negative */
    FG_OPTION_RANGE,  /* double[2], rising */
    FG_OPTION_SHAPE,  /* int[3], from `least` to `most` */
} fg_option_kind;

typedef struct {
    const char *name;  /* "--model" */
    const char *value; /* its name in the help; NULL for a flag */
    fg_option_kind kind;
    size_t field;      /* offset in fg_options */
    unsigned commands; /* FG_FOR_ bits */
    const char *help;  /* NULL: hidden */
    uint64_t least, most;
    const char *short_name;
} fg_option;

extern const fg_option fg_option_table[];
extern const size_t fg_option_count;

/* Reads the words after the command's name. `command` is its FG_FOR_ bit. */
fg_status fg_options_parse(unsigned command, int word_count, char **words, fg_options *options,
                           fg_error *error);

/* Whether the user wrote the option, as in fg_option_given(options, "--seed"). */
bool fg_option_given(const fg_options *options, const char *name);

#endif
