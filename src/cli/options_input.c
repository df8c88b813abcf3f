/* The options that name the model, the latents and the labels, in the order of the help. */
#include "cli/options.h"
#include "input/named_inputs.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool parse_latent_shape(const char *text, void *field) {
    int *sides = memset(field, 0, FG_MAX_AXES * sizeof *sides);
    for (int axis = 0; axis < FG_MAX_AXES && isdigit((unsigned char)*text); axis++) {
        char *end;
        long side = strtol(text, &end, 10);
        if (side < 1 || side > FG_MAX_MAP_SIZE || (*end && *end != ','))
            return false;
        sides[axis] = (int)side;
        if (!*end)
            return true;
        text = end + 1;
    }
    return false;
}

/* A file whose name reads as a number can be given as ./5. */
static bool parse_input(const char *text, void *field) {
    fg_named_inputs *inputs = field;
    size_t length = strcspn(text, "=");
    if (inputs->count == FG_MAX_INPUTS || length == 0 || length >= FG_NAME_BYTES || !text[length] ||
        !text[length + 1])
        return false;
    fg_named_input *input = &inputs->items[inputs->count++];
    char *end;
    memcpy(input->name, text, length);
    input->value = strtof(text + length + 1, &end);
    if (*end)
        input->path = text + length + 1;
    return input->path || isfinite(input->value);
}

static bool parse_seeds(const char *text, void *field) {
    fg_input_settings *input = field;
    input->indices = text;
    input->numpy_seeds = true;
    return true;
}

const fg_input_settings fg_input_defaults = {
    .distribution = FG_NOT_GIVEN, .label = FG_NOT_GIVEN, .truncate = 1};

const fg_option fg_input_option_table[] = {
    {"--model", "PATH", FG_FIELD(TEXT, job.input.model), FG_FOR_ANY_MODEL, .heading = "The model",
     .help = "ONNX, a diffusers folder or hub name, or a course network"},
    {"--range", "LO,HI", FG_FIELD(RANGE, job.input.range), FG_FOR_ANY_MODEL,
     .help = "the values that become 0 and 255 (default: by the graph, or -1,1)"},
    {"--image-shape", "H,W,C", FG_FIELD(SHAPE, job.input.image_shape), FG_FOR_ANY_MODEL, .min = 1,
     .max = 1 << 16, .help = "shapes a model's flat output; C,H,W if its channels come first"},
    {"--latent-shape", "C,H,W", FG_FIELD(CUSTOM, job.input.latent_shape), FG_FOR_ANY_MODEL,
     .parse = parse_latent_shape, .help = "the latent's sides, where the model leaves them open"},
    {"--model-output", "NAME", FG_FIELD(TEXT, job.input.model_output), FG_FOR_ANY_MODEL,
     .help = "which of the model's outputs is the image (default: the first)"},
    {"--classes", "N", FG_FIELD(INT, job.input.class_count), FG_FOR_ANY_MODEL, .min = 1,
     .max = FG_MAX_CLASSES, .help = "the labels are 0 to N-1; also says that a vector is a one-hot label"},
    {"--input", "NAME=VALUE", FG_FIELD(CUSTOM, job.input.inputs), FG_FOR_ANY_MODEL, .parse = parse_input,
     .help = "a named input: a number, or a file of rows; may be repeated"},

    {"--count", "N", FG_FIELD(UINT64, job.input.count), FG_FOR_GENERATE, .min = 1, .max = FG_MAX_IMAGES,
     .heading = "Which latents", .help = "how many seeded latents to use"},
    {"--first", "K", FG_FIELD(UINT64, job.input.first), FG_FOR_GENERATE, .max = FG_MAX_INDEX - 1,
     .help = "start at latent K of the seeded sequence (default: 0)"},
    {"--seed", "S", FG_FIELD(UINT64, job.input.seed), FG_FOR_GENERATE, .max = UINT64_MAX,
     .help = "names the sequence (default: 0)"},
    {"--indices", "1,2,5-10", FG_FIELD(TEXT, job.input.indices), FG_FOR_GENERATE,
     .help = "just these images of the seeded sequence"},
    {"--seeds", "1,2,5-10", FG_FIELD(CUSTOM, job.input), FG_FOR_GENERATE, .parse = parse_seeds,
     .help = "an image for each seed, with the latents of StyleGAN's scripts"},
    {"--distribution", "uniform|normal|truncated", FG_FIELD(CHOICE, job.input.distribution), FG_FOR_GENERATE,
     .help = "default: uniform for course networks, normal for ONNX"},
    {"--latents", "FILE", FG_FIELD(TEXT, job.input.latents), FG_FOR_GENERATE,
     .help = "text, npy, npz or safetensors; - is standard input"},
    {"--truncate", "T", FG_FIELD(REAL, job.input.truncate), FG_FOR_GENERATE,
     .help = "scale the latents by T"},
    {"--images", "SOURCE", FG_FIELD(TEXT, job.input.images), FG_FOR_GENERATE,
     .heading = "Images in place of latents",
     .help = "a folder, zip, tar, npy, npz or manifest; outputs keep the names"},
    {"--input-range", "LO,HI", FG_FIELD(RANGE, job.input.input_range), FG_FOR_GENERATE,
     .help = "the values of the bytes 0 and 255 (default: -1,1)"},
    {"--interpolate", "STEPS", FG_FIELD(UINT64, job.input.interpolate), FG_FOR_GENERATE, .min = 2,
     .max = 1 << 20, .heading = "Walks", .help = "walk from each latent to the next in STEPS images"},
    {"--interpolation", "linear|spherical", FG_FIELD(CHOICE, job.input.interpolation), FG_FOR_GENERATE,
     .help = "the path of a walk (default: linear)"},
    {"--loop", NULL, FG_FIELD(FLAG, job.input.loop), FG_FOR_GENERATE,
     .help = "also walk back to the first latent, with no image twice"},
    {"--labels", "FILE", FG_FIELD(TEXT, job.input.labels), FG_FOR_GENERATE, .heading = "Labels",
     .help = "a class for each latent (default: index modulo the classes)"},
    {"--label", "K", FG_FIELD(INT, job.input.label), FG_FOR_GENERATE, .max = INT_MAX,
     .help = "one class for all images"},
    {"--every-class", NULL, FG_FIELD(FLAG, job.input.every_class), FG_FOR_GENERATE,
     .help = "an image of each latent in every class"},
    {.name = NULL},
};

static const char *const exclusive[][2] = {
    {"--latents", "--distribution"}, {"--indices", "--count"},        {"--indices", "--first"},
    {"--seeds", "--count"},          {"--seeds", "--first"},          {"--seeds", "--indices"},
    {"--seeds", "--latents"},        {"--seeds", "--distribution"},   {"--labels", "--label"},
    {"--label-order", "--label"},    {"--label-order", "--labels"},   {"--label-order", "--every-class"},
    {"--every-class", "--label"},    {"--every-class", "--labels"},   {"--every-class", "--interpolate"},
    {"--images", "--latents"},       {"--images", "--seeds"},         {"--images", "--distribution"},
    {"--images", "--truncate"},      {"--images", "--interpolate"},   {"--images", "--every-class"},
    {"--images", "--latent-shape"},  {"--images", "--class-folders"},
};

static fg_status check_files(const fg_input_settings *input, fg_error *error) {
    int on_standard_input = 0, file_count = 0;
    const char *paths[2 + FG_MAX_INPUTS] = {input->latents, input->labels};
    for (int i = 0; i < input->inputs.count; i++)
        paths[2 + i] = input->inputs.items[i].path;
    for (size_t i = 0; i < FG_LENGTH(paths); i++) {
        file_count += paths[i] != NULL;
        on_standard_input += paths[i] && strcmp(paths[i], "-") == 0;
    }
    if (on_standard_input > 1)
        return FG_FAIL(error, FG_BAD_INPUT, "only one input file can be -, the standard input");
    if (!input->count && !input->indices && !file_count && !input->images)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "no latents were named (expected --count, --seeds, --indices or --latents)");
    return FG_OK;
}

/* 0 if only the files can tell. */
static fg_status count_latents(const fg_input_settings *input, uint64_t *count, fg_error *error) {
    fg_selection listed = {.count = input->count};
    fg_status status =
        input->indices ? fg_selection_make(input->indices, (fg_range){0}, &listed, error) : FG_OK;
    if (status != FG_OK)
        fg_error_prefix(error, input->numpy_seeds ? "--seeds" : "--indices");
    *count = listed.count;
    fg_selection_free(&listed);
    return status;
}

fg_status fg_check_input_options(const fg_options *options, fg_error *error) {
    const fg_input_settings *input = &options->job.input;
    for (size_t i = 0; i < FG_LENGTH(exclusive); i++)
        if (fg_option_given(options, exclusive[i][0]) && fg_option_given(options, exclusive[i][1]))
            return FG_FAIL(error, FG_BAD_INPUT, "%s cannot be used with %s", exclusive[i][1],
                           exclusive[i][0]);
    if (!input->interpolate && (input->loop || fg_option_given(options, "--interpolation")))
        return FG_FAIL(error, FG_BAD_INPUT, "%s needs --interpolate STEPS",
                       input->loop ? "--loop" : "--interpolation");
    if (!input->images && fg_option_given(options, "--input-range"))
        return FG_FAIL(error, FG_BAD_INPUT, "--input-range needs --images");
    FG_TRY(check_files(input, error));
    uint64_t count;
    FG_TRY(count_latents(input, &count, error));
    if (input->interpolate && count == 1)
        return FG_FAIL(error, FG_BAD_INPUT, "--interpolate: found one latent (expected 2 or more)");
    return FG_OK;
}
