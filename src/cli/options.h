/* The command line. An option is a field of a settings struct and a row in one of five tables:
 * options_input.c, options_sampler.c, options_output.c, options_score.c, and option_table.c for the rest. */
#ifndef FG_CLI_OPTIONS_H
#define FG_CLI_OPTIONS_H

#include "job/job.h"
#include "metrics/options.h"

enum {
    FG_MAX_OPTIONS = 128, /* of all tables */
};

/* Each command has a bit, by which an option says where it applies. */
enum {
    FG_FOR_COURSE = 1 << 0,
    FG_FOR_GENERATE = 1 << 1,
    FG_FOR_COMPARE = 1 << 2,
    FG_FOR_INSPECT = 1 << 3,
    FG_FOR_BENCH = 1 << 4,
    FG_FOR_SCORE = 1 << 5,
    FG_FOR_ANY_MODEL = FG_FOR_GENERATE | FG_FOR_INSPECT | FG_FOR_BENCH,
};

typedef struct fg_option fg_option;

/* What was not given is NULL, false or 0, unless a default is noted. */
typedef struct {
    fg_words operands;
    fg_job_settings job;
    fg_score_options score;

    double stall_timeout;
    bool no_mpi;

    const char *plan; /* the GPU that `inspect` is to plan for */
    const char *layers;
    double seconds; /* default 1 */
    int check;      /* default 16 */
    bool upload_latents;

    double tolerance; /* default 1e-3 */

    bool graph, quiet, verbose, json, help;

    int given_count;
    const fg_option *given[FG_MAX_OPTIONS];
} fg_options;

typedef enum {
    FG_OPTION_FLAG,   /* bool */
    FG_OPTION_TEXT,   /* const char * */
    FG_OPTION_WORDS,  /* fg_words: the option may be repeated */
    FG_OPTION_CHOICE, /* int: the position of the word in `value`, which reads "a|b|c" */
    FG_OPTION_INT,    /* int, from `min` to `max` */
    FG_OPTION_UINT64, /* uint64_t, from `min` to `max` */
    FG_OPTION_REAL,   /* double, finite and not negative */
    FG_OPTION_RANGE,  /* double[2], rising */
    FG_OPTION_SHAPE,  /* int[3], from `min` to `max` */
    FG_OPTION_CUSTOM, /* whatever `parse` stores */
} fg_option_kind;

struct fg_option {
    const char *name;  /* "--model" */
    const char *value; /* its name in the help; NULL for a flag */
    fg_option_kind kind;
    size_t field;      /* offset in fg_options */
    unsigned commands; /* FG_FOR_ bits */
    const char *help;  /* NULL: hidden */
    uint64_t min, max;
    const char *short_name;
    const char *heading;                          /* in the help, above this row and those that follow it */
    bool (*parse)(const char *text, void *field); /* returns whether the text is valid */
};

/* The `kind` and `field` of a row. */
#define FG_FIELD(kind, name) FG_OPTION_##kind, offsetof(fg_options, name)

/* Each table ends with a row whose `name` is NULL. The list of tables, in the order of the help, ends with
 * NULL. */
extern const fg_option fg_input_option_table[], fg_sampler_option_table[], fg_output_option_table[],
    fg_score_option_table[];
extern const fg_option *const fg_option_tables[];

extern const fg_input_settings fg_input_defaults;
extern const fg_output_options fg_output_defaults;

/* Both refuse options of `generate` that are missing or contradict each other. */
fg_status fg_check_input_options(const fg_options *options, fg_error *error);
fg_status fg_check_output_options(const fg_options *options, fg_error *error);

/* Reads the words after the command's name. `command` is its FG_FOR_ bit. */
fg_status fg_options_parse(unsigned command, int word_count, char **words, fg_options *options,
                           fg_error *error);

/* Whether the user wrote the option, as in fg_option_given(options, "--seed"). */
bool fg_option_given(const fg_options *options, const char *name);

#endif
