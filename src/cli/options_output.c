/* The options that name and shape the outputs, in the order of the help. */
#include "cli/options.h"
#include "cluster/cluster.h"

#include <unistd.h>

#define OUTPUT(kind, name) FG_FIELD(kind, job.output.name), FG_FOR_GENERATE

_Static_assert(sizeof(fg_dtype) == sizeof(int), "a choice is stored in an enum as an int");

const fg_output_options fg_output_defaults = {.encoding.quality = 95, .frames_per_second = 30};

static bool parse_format(const char *text, void *default_ending) {
    static const char *const endings[] = {".npy", ".tar", ".raw"};
    for (size_t i = 0; i < FG_LENGTH(endings); i++) {
        *(const char **)default_ending = endings[i];
        if (strcmp(text, endings[i] + 1) == 0)
            return true;
    }
    return false;
}

const fg_option fg_output_option_table[] = {
    {"--output", "OUT", OUTPUT(WORDS, names), .short_name = "-o",
     .help = ".png .jpg .bmp .apng .npy .npz .tar .zip .raw .txt, DIR/ or -; may be repeated"},
    {"--format", "npy|tar|raw", OUTPUT(CUSTOM, default_ending), .parse = parse_format,
     .help = "of an output without an ending, such as -"},
    {"--save-latents", "FILE.npy", OUTPUT(TEXT, save_latents),
     .help = "keep the latents used; with a %d, in a file for each shard"},

    {"--dtype", "uint8|float32", OUTPUT(CHOICE, dtype) | FG_FOR_BENCH,
     .help = "of npy, npz and raw (default: uint8)"},
    {"--quantize", "round|truncate", OUTPUT(CHOICE, quantize),
     .help = "how values become bytes (default: round)"},
    {"--rgb", NULL, OUTPUT(FLAG, rgb), .help = "give a grey model's images three channels"},
    {"--encoding", "png|jpeg", OUTPUT(CHOICE, encoding.kind),
     .help = "of the images in tars, zips and folders (default: png)"},
    {"--quality", "Q", OUTPUT(INT, encoding.quality), .min = 1, .max = 100, .help = "of JPEG (default: 95)"},
    {"--class-folders", NULL, OUTPUT(FLAG, class_folders),
     .help = "give a folder a subfolder for each class"},
    {"--class-names", "FILE", OUTPUT(TEXT, class_names),
     .help = "a line for each class; for tars, zips and class folders"},
    {"--with-latents", NULL, OUTPUT(FLAG, with_latents),
     .help = "put each image's latent in the tar, as NAME.npy"},

    {"--columns", "N", OUTPUT(INT, sheet.columns), .min = 1, .max = 1000000,
     .help = "of a sheet (default: a square)"},
    {"--padding", "PIXELS", OUTPUT(INT, sheet.padding), .max = 1024,
     .help = "between and around a sheet's images (default: 0)"},
    {"--scale", "K", OUTPUT(INT, sheet.scale), .min = 1, .max = 64,
     .help = "enlarge a sheet's images K times"},
    {"--fps", "F", OUTPUT(REAL, frames_per_second), .help = "of an .apng (default: 30)"},

    {"--shard-size", "N", OUTPUT(UINT64, shard_size), .min = 1, .max = FG_MAX_IMAGES,
     .heading = "Shards, resuming and flushing", .help = "images per file; OUT then holds one %d or %06d"},
    {"--resume", NULL, OUTPUT(FLAG, resume), .help = "make only the missing or damaged shards"},
    {"--mix-arithmetic", NULL, OUTPUT(FLAG, mix_arithmetic),
     .help = "resume although this device rounds differently from the earlier one"},
    {"--flush", NULL, OUTPUT(FLAG, insists_on_flush),
     .help = "wait until each file is on the disk before naming it (default)"},
    {"--no-flush", NULL, OUTPUT(FLAG, no_flush), .help = "do not wait for the disk, as on scratch space"},
    {"--write", "root|ranks", OUTPUT(CHOICE, write), .help = "who writes shards (default: root)"},
    {"--discard", NULL, OUTPUT(FLAG, discard), .help = "compute and gather, write nothing"},
    {.name = NULL},
};

static fg_status check_shard_options(const fg_output_options *output, fg_error *error) {
    if (output->mix_arithmetic && !output->resume)
        return FG_FAIL(error, FG_BAD_INPUT, "--mix-arithmetic needs --resume");
    if (output->save_latents && !fg_path_ends_with(output->save_latents, ".npy"))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: --save-latents needs a name that ends in .npy",
                       output->save_latents);
    if (output->save_latents && fg_output_is_pattern(output->save_latents) &&
        (!output->shard_size || output->discard))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: a name with a shard number needs --shard-size and an output",
                       output->save_latents);
    if (output->shard_size)
        return FG_OK;
    if (output->resume || output->write == FG_WRITE_RANKS)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s needs shards: add --shard-size, and %%d to the outputs' names",
                       output->resume ? "--resume" : "--write ranks");
    for (int i = 0; i < output->names.count; i++)
        if (fg_output_is_pattern(output->names.words[i]))
            return FG_FAIL(error, FG_BAD_INPUT, "%s: a name with a shard number needs --shard-size",
                           output->names.words[i]);
    return FG_OK;
}

static fg_status check_standard_output(const fg_options *options, fg_error *error) {
    if (!options->job.output.default_ending)
        return FG_FAIL(error, FG_BAD_INPUT, "-o - needs --format npy, tar or raw");
    if (options->json)
        return FG_FAIL(error, FG_BAD_INPUT, "-o - and --json would both write to standard output");
    if (isatty(STDOUT_FILENO) && !fg_cluster_was_launched()) /* which fg_job_check_outputs refuses */
        return FG_FAIL(error, FG_BAD_INPUT,
                       "-o -: standard output is a terminal (expected a pipe or a file)");
    return FG_OK;
}

/* An option that changes no output is a mistake, and the user would get other files than they expect. */
static fg_status check_options_apply(const fg_options *options, fg_error *error) {
    const fg_output_options *output = &options->job.output;
    fg_output_needs needs;
    FG_TRY(fg_output_check(output, &needs, error));
    unsigned traits = 0;
    bool names_classes = output->class_folders;
    for (int i = 0; i < output->names.count; i++) {
        traits |= needs.traits[i];
        names_classes |= needs.traits[i] & FG_FORMAT_HAS_FILES && needs.traits[i] & FG_FORMAT_HAS_LABELS;
    }
    bool has_jpegs = traits & FG_FORMAT_IS_JPEG || output->encoding.kind == FG_ENCODING_JPEG;
    bool named = output->names.count > 0;
    const char *written = "an output that is written, so not --discard";
    const char *sheet = "a .png, .jpg or .bmp sheet";
    const struct {
        const char *name;
        bool applies;
        const char *requirement;
    } rules[] = {
        {"--format", needs.uses_default_ending, "an output without an ending, such as -o -"},
        {"--dtype", traits & FG_FORMAT_IS_ARRAY || !named, "an .npy, an .npz or .raw"},
        {"--quantize", named ? needs.quantizes : output->dtype == FG_DTYPE_UINT8, "an output of bytes"},
        {"--rgb", named, "an output"},
        {"--shard-size", named, "an output"},
        {"--no-flush", !output->discard || output->save_latents, written},
        {"--resume", !output->discard, written},
        {"--write", !output->discard, written},
        {"--encoding", traits & FG_FORMAT_HAS_FILES, "a .tar, a .zip or a folder"},
        {"--quality", has_jpegs, "--encoding jpeg or a .jpg sheet"},
        {"--class-folders", traits & FG_FORMAT_IS_FOLDER, "a folder, as in -o images/"},
        {"--class-names", names_classes, "a .tar, a .zip or --class-folders"},
        {"--with-latents", traits & FG_FORMAT_HAS_LATENTS, "a .tar (--save-latents suits any output)"},
        {"--columns", traits & FG_FORMAT_IS_SHEET, sheet},
        {"--padding", traits & FG_FORMAT_IS_SHEET, sheet},
        {"--scale", traits & FG_FORMAT_IS_SHEET, sheet},
        {"--fps", traits & FG_FORMAT_IS_ANIMATION, "an .apng"},
    };
    for (size_t i = 0; i < FG_LENGTH(rules); i++)
        if (fg_option_given(options, rules[i].name) && !rules[i].applies)
            return FG_FAIL(error, FG_BAD_INPUT, "%s needs %s", rules[i].name, rules[i].requirement);
    return FG_OK;
}

fg_status fg_check_output_options(const fg_options *options, fg_error *error) {
    const fg_output_options *output = &options->job.output;
    if (output->names.count == 0 && !output->discard)
        return FG_FAIL(error, FG_BAD_INPUT, "no output was named (expected -o OUT or --discard)");
    if (fg_option_given(options, "--fps") &&
        (output->frames_per_second < 0.01 || output->frames_per_second > 1000))
        return FG_FAIL(error, FG_BAD_INPUT, "--fps: found %g (expected 0.01 to 1000)",
                       output->frames_per_second);
    if (output->no_flush && output->insists_on_flush)
        return FG_FAIL(error, FG_BAD_INPUT, "--flush cannot be used with --no-flush");
    FG_TRY(check_shard_options(output, error));
    for (int i = 0; i < output->names.count; i++)
        if (strcmp(output->names.words[i], "-") == 0)
            FG_TRY(check_standard_output(options, error));
    return check_options_apply(options, error);
}
