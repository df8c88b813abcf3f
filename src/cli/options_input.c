/* The options that name the model, the latents and the labels, in the order of the help. */
#include "cli/options.h"

const fg_input_settings fg_input_defaults = {
    .distribution = FG_NOT_GIVEN, .label = FG_NOT_GIVEN, .truncate = 1};

const fg_option fg_input_option_table[] = {
    {"--model", "FILE", FG_FIELD(TEXT, job.input.model), FG_FOR_ANY_MODEL,
     .help = "course network or ONNX (default: the bundled network)"},
    {"--range", "LO,HI", FG_FIELD(RANGE, job.input.range), FG_FOR_ANY_MODEL,
     .help = "the range of the model's values (default: by its last activation)"},
    {"--image-shape", "H,W,C", FG_FIELD(SHAPE, job.input.image_shape), FG_FOR_ANY_MODEL, .min = 1,
     .max = 1 << 16, .help = "shapes a model's flat output; C,H,W if its channels come first"},

    {"--count", "N", FG_FIELD(UINT64, job.input.count), FG_FOR_GENERATE, .min = 1, .max = FG_MAX_IMAGES,
     .help = "how many seeded latents to use"},
    {"--first", "K", FG_FIELD(UINT64, job.input.first), FG_FOR_GENERATE, .max = FG_MAX_INDEX - 1,
     .help = "start at latent K of the seeded sequence (default: 0)"},
    {"--seed", "S", FG_FIELD(UINT64, job.input.seed), FG_FOR_GENERATE, .max = UINT64_MAX,
     .help = "names the sequence (default: 0)"},
    {"--indices", "1,2,5-10", FG_FIELD(TEXT, job.input.indices), FG_FOR_GENERATE,
     .help = "just these images of the seeded sequence"},
    {"--distribution", "uniform|normal", FG_FIELD(CHOICE, job.input.distribution), FG_FOR_GENERATE,
     .help = "default: uniform for course networks, normal for ONNX"},
    {"--latents", "FILE", FG_FIELD(TEXT, job.input.latents), FG_FOR_GENERATE,
     .help = "text or npy; - is standard input"},
    {"--truncate", "T", FG_FIELD(REAL, job.input.truncate), FG_FOR_GENERATE,
     .help = "scale the latents by T"},
    {"--interpolate", "STEPS", FG_FIELD(UINT64, job.input.interpolate), FG_FOR_GENERATE, .min = 2,
     .max = 1 << 20, .help = "walk from each latent to the next in STEPS images"},
    {"--labels", "FILE", FG_FIELD(TEXT, job.input.labels), FG_FOR_GENERATE,
     .help = "a class for each latent (default: index modulo the classes)"},
    {"--label", "K", FG_FIELD(INT, job.input.label), FG_FOR_GENERATE, .max = INT_MAX,
     .help = "one class for all images"},
    {.name = NULL},
};

static const char *const exclusive[][2] = {
    {"--latents", "--seed"},  {"--latents", "--distribution"}, {"--indices", "--count"},
    {"--indices", "--first"}, {"--labels", "--label"},
};

fg_status fg_check_input_options(const fg_options *options, fg_error *error) {
    const fg_input_settings *input = &options->job.input;
    for (size_t i = 0; i < FG_LENGTH(exclusive); i++)
        if (fg_option_given(options, exclusive[i][0]) && fg_option_given(options, exclusive[i][1]))
            return FG_FAIL(error, FG_BAD_INPUT, "%s cannot be used with %s", exclusive[i][1],
                           exclusive[i][0]);
    if (!input->count && !input->indices && !input->latents && !input->labels)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "no latents were named (expected --count, --indices or --latents)");
    return FG_OK;
}
