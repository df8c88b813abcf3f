/* The options that name and shape the outputs, in the order of the help. */
#include "cli/options.h"

const fg_output_settings fg_output_defaults = {0};

const fg_option fg_output_option_table[] = {
    {"--output", "OUT", FG_FIELD(WORDS, job.output.names), FG_FOR_GENERATE, .short_name = "-o",
     .help = ".png .bmp .npy .npz .tar .txt or DIR/; may be repeated"},
    {"--save-latents", "FILE.npy", FG_FIELD(TEXT, job.output.save_latents), FG_FOR_GENERATE,
     .help = "keep the latents used"},

    {"--dtype", "uint8|float32", FG_FIELD(CHOICE, job.output.dtype), FG_FOR_GENERATE | FG_FOR_BENCH,
     .help = "of npy and npz (default: uint8)"},
    {"--quantize", "round|truncate", FG_FIELD(CHOICE, job.output.quantize), FG_FOR_GENERATE,
     .help = "how values become bytes (default: round)"},
    {"--shard-size", "N", FG_FIELD(UINT64, job.output.shard_size), FG_FOR_GENERATE, .min = 1,
     .max = FG_MAX_IMAGES, .help = "images per file; OUT then holds one %d or %06d"},
    {"--resume", NULL, FG_FIELD(FLAG, job.output.resume), FG_FOR_GENERATE,
     .help = "make only the missing or damaged shards"},
    {"--write", "root|ranks", FG_FIELD(CHOICE, job.output.write), FG_FOR_GENERATE,
     .help = "who writes shards (default: root)"},
    {"--discard", NULL, FG_FIELD(FLAG, job.output.discard), FG_FOR_GENERATE,
     .help = "compute and gather, write nothing"},
    {.name = NULL},
};

fg_status fg_check_output_options(const fg_options *options, fg_error *error) {
    const fg_output_settings *output = &options->job.output;
    if (output->names.count == 0 && !output->discard)
        return FG_FAIL(error, FG_BAD_INPUT, "no output was named (expected -o OUT or --discard)");
    if (!output->shard_size && (output->resume || output->write == FG_WRITE_RANKS))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s needs shards: add --shard-size, and %%d to the outputs' names",
                       output->resume ? "--resume" : "--write ranks");
    return FG_OK;
}
