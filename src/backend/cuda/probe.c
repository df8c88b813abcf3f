/* The probe. Fixed inputs go through the model's calibration list in float32. That sets the scales, and it is
 * the reference that a program must meet before it makes any image: each invocation is repeated on float32's
 * inputs, and its output compared. So scales and programs follow from the model and its probe rows, never
 * from a batch, and those that make the image are the same whether or not it is scored. */
#include "backend/cuda/device.h"

#include "cuda/calibration.h"
#include "shared/philox.h"

#include <stdlib.h>

enum {
    FEWEST_IMAGES = 4,
    USUAL_IMAGES = 32,
    MOST_IMAGES = 1024,
    COMPARED_VALUES = 1 << 21, /* of one invocation's outputs for all images */
    SAMPLED_VALUES = 1 << 20,  /* that stand for them where there are more */
    MIN_SAMPLE_SIZE = 1 << 12,
    BISECTION_ROUNDS = 4,
};

/* The work up to which the probe has its usual count of images, which is under half a second of float32 on an
 * H100, and that up to which it has an image of each class. */
static const double usual_flops = 1e13, class_flops = 3e12;

/* Changing the seed changes the last bits of images. */
static const uint64_t probe_seed = 0x70726f6265;

/* What a program's error must stay under. For `paired`, whose errors come within reach of the promised 3e-4,
 * the error is a forecast for the worst of 10^8 images. For the others it is the probe's largest: the split
 * scheme is within a few times float32's own error, and half precision is only kept from making another
 * picture. */
static const float tolerances[] = {
    [FG_SCHEME_HALF] = 2e-2f,
    [FG_SCHEME_PAIRED] = 2.7e-4f,
    [FG_SCHEME_SPLIT] = 1e-4f,
};

/* Images' largest errors follow Gumbel's law, whose quantile 1 - p lies (ln(1 / p) - 0.577) sqrt(6) / pi
 * deviations above the mean. For p = 1e-8 that is 14. */
static const double forecast_deviations = 14;

/* Fewer images than usual may show too little spread, so the forecast is at least this multiple of their
 * largest. */
static const float few_images_margin = 1.6f;

/* Errors grow with the latent, so `paired` is trusted only up to a multiple of the probe's largest squared
 * norm. The multiple is the tolerance over the forecast, kept within these bounds. */
static const float min_norm_margin = 1.5f, max_norm_margin = 4;

/* Under Gumbel's law the largest of n errors grows as sqrt(ln n): by 1.3 from a sample of 2^12 values to
 * 2^20. */
static const float sampling_margin = 1.3f;

/* Where an image is rounded to whole numbers, a small error shows as a whole step in a few values. Their mean
 * is the mean error before rounding. Of normal errors, the largest in 10^9 is 8 times the mean magnitude. */
static const float largest_over_mean = 8;

static int output_size(const fg_device *device, const fg_invocation *invocation) {
    return (int)fg_shape_size(fg_network_output(&device->model->networks[invocation->network]));
}

/* Whether this invocation of the calibration list gives an image that is rounded to whole numbers. */
static bool gives_rounded_image(const fg_model *model, int index) {
    return model->rounds_output &&
           index == fg_model_image_invocations(model, fg_model_calibration(model)) - 1;
}

static int sample_size(int size, int images) {
    return size <= COMPARED_VALUES / images ? size
                                            : FG_MIN(size, FG_MAX(SAMPLED_VALUES / images, MIN_SAMPLE_SIZE));
}

bool fg_cuda_size_probe(fg_device *device) {
    const fg_model *model = device->model;
    const fg_invocation_list *list = fg_model_calibration(model);
    fg_probe *probe = &device->probe;
    double flops = 1;
    bool is_needed = false;
    for (int i = 0; i < fg_model_image_invocations(model, list); i++)
        flops += fg_network_flops(&model->networks[list->at[i].network]);
    for (int i = 0; i < model->network_count; i++)
        is_needed |= device->networks[i].plan.uses_tensor_cores;
    if (!is_needed)
        return true;
    probe->count = FG_MAX((int)fmin(usual_flops / flops, USUAL_IMAGES), FEWEST_IMAGES);
    probe->count =
        FG_MAX(probe->count, FG_MIN(model->class_count, (int)fmin(class_flops / flops, MOST_IMAGES)));
    probe->outputs = calloc((size_t)list->count, sizeof *probe->outputs);
    for (int i = 0; probe->outputs && i < list->count; i++)
        if (device->networks[list->at[i].network].plan.uses_tensor_cores)
            probe->outputs[i].sample_size = sample_size(output_size(device, &list->at[i]), probe->count);
    return probe->outputs != NULL;
}

/* The model's rows are spread over the probe's images, from the first to the last. */
static const float *row_of(const fg_device *device, int image) {
    const fg_model *model = device->model;
    int rows = model->probe_row_count, count = device->probe.count;
    return model->probe_rows +
           (size_t)(rows > count ? image * (rows - 1) / (count - 1) : image % rows) * (size_t)model->row_size;
}

static float largest_squared_norm(const fg_device *device) {
    float largest = 0;
    for (int image = 0; image < device->probe.count; image++) {
        float squares = 0;
        float values[4] = {0};
        for (int i = 0; i < device->model->latent_size; i++) {
            if (device->probe.rows)
                values[i % 4] = row_of(device, image)[i];
            else if (i % 4 == 0)
                fg_seeded_block(fg_model_seeding(device->model, probe_seed), (uint64_t)image, (uint32_t)i / 4,
                                values);
            squares += values[i % 4] * values[i % 4];
        }
        largest = FG_MAX(largest, squares);
    }
    return largest;
}

/* What a variable holds when invocation `index` of the calibration list begins. */
static const float *variable_before(const fg_device *device, int index, int variable) {
    const fg_invocation_list *list = fg_model_calibration(device->model);
    while (variable && index-- > 0)
        if (list->at[index].output == variable)
            return device->probe.outputs[index].whole;
    return NULL;
}

/* In float32 this keeps the invocation's output, and otherwise compares with that. */
static fg_status run_invocation(fg_device *device, int index, fg_gpu_program *program, fg_error *error) {
    const fg_probe *probe = &device->probe;
    const fg_probe_output *kept = &probe->outputs[index];
    const fg_invocation *invocation = &fg_model_calibration(device->model)->at[index];
    fg_cuda_network *network = &device->networks[invocation->network];
    bool is_reference = program->format == FG_FORMAT_FLOAT;
    int at_once = FG_MIN(program->capacity, network->programs.at[network->programs.count - 1].capacity);
    int size = output_size(device, invocation);
    fg_gpu_run run = {.invocation = invocation,
                      .network = network,
                      .program = program,
                      .source = {.rows = probe->rows,
                                 .labels = probe->labels,
                                 .seeding = fg_model_seeding(device->model, probe_seed)},
                      .pixels = {.dtype = FG_DTYPE_FLOAT32},
                      .flags = probe->flags,
                      .calibrates = is_reference};
    for (int done = 0; done < probe->count; done += at_once) {
        run.count = FG_MIN(probe->count - done, at_once);
        run.source.skipped = done;
        run.output = is_reference && kept->whole ? kept->whole + (size_t)done * (size_t)size : probe->images;
        for (int i = 0; i < FG_MAX_NETWORK_INPUTS; i++) {
            const float *whole = variable_before(device, index, invocation->inputs[i]);
            run.inputs[i] =
                whole ? whole + (size_t)done * device->model->variable_sizes[invocation->inputs[i]] : NULL;
        }
        FG_TRY(fg_cuda_run(device, &run, error));
        fg_sampling sampling = {.reference = kept->sample + (size_t)done * (size_t)kept->sample_size,
                                .image_size = size,
                                .sample_size = kept->sample_size,
                                .differences = (is_reference ? probe->magnitudes : probe->differences) +
                                               (ptrdiff_t)index * probe->count + done,
                                .keeps = is_reference,
                                .averages = !is_reference && gives_rounded_image(device->model, index)};
        if (kept->sample_size > 0)
            FG_CUDA_TRY(fg_cuda_sample(run.output, sampling,
                                       (fg_launch){.stream = device->compute, .count = run.count}));
    }
    return FG_OK;
}

fg_status fg_cuda_run_reference(fg_device *device, fg_error *error) {
    const fg_invocation_list *list = fg_model_calibration(device->model);
    size_t row_size = (size_t)device->model->row_size;
    for (int i = 0; device->probe.rows && i < device->probe.count; i++)
        FG_CUDA_TRY(cudaMemcpyAsync(device->probe.rows + (size_t)i * row_size, row_of(device, i),
                                    row_size * sizeof(float), cudaMemcpyHostToDevice, device->compute));
    for (int i = 0; i < list->count; i++) {
        fg_gpu_programs *programs = &device->networks[list->at[i].network].programs;
        FG_TRY(run_invocation(device, i, &programs->at[programs->count - 1], error));
    }
    return FG_OK;
}

/* Of the images of one invocation. Infinity if any is. */
static float largest_of(const fg_probe *probe, const float *found, int index) {
    float largest = 0;
    for (int i = 0; i < probe->count; i++)
        largest = FG_MAX(largest, found[index * probe->count + i]);
    return largest;
}

static float forecast_of(const fg_probe *probe, int index) {
    const float *errors = probe->differences + (ptrdiff_t)index * probe->count;
    double sum = 0;
    double squares = 0;
    for (int i = 0; i < probe->count; i++) {
        sum += errors[i];
        squares += (double)errors[i] * errors[i];
    }
    double variance = (squares - sum * sum / probe->count) / (probe->count - 1);
    float forecast = (float)(sum / probe->count + forecast_deviations * sqrt(fmax(variance, 0)));
    return fmaxf(forecast, largest_of(probe, probe->differences, index) *
                               (probe->count < USUAL_IMAGES ? few_images_margin : 1));
}

static fg_status try_program(fg_device *device, int network, int program, fg_error *error) {
    const fg_invocation_list *list = fg_model_calibration(device->model);
    const fg_probe *probe = &device->probe;
    fg_cuda_network *own = &device->networks[network];
    for (int i = 0; i < list->count; i++)
        if (list->at[i].network == network)
            FG_TRY(run_invocation(device, i, &own->programs.at[program], error));
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    float worst = 0;
    for (int i = 0; i < list->count; i++) {
        if (list->at[i].network != network)
            continue;
        float found = own->programs.at[program].format == FG_SCHEME_PAIRED
                          ? forecast_of(probe, i)
                          : largest_of(probe, probe->differences, i);
        if (gives_rounded_image(device->model, i))
            found *= largest_over_mean;
        else if (probe->outputs[i].sample_size < output_size(device, &list->at[i]))
            found *= sampling_margin;
        worst = FG_MAX(worst, found);
    }
    own->verdict.errors[program] = worst;
    own->verdict.tried[program] = true;
    return FG_OK;
}

/* Float32's own error grows with the range of the output, and so may a program's. Where the graph proves no
 * range, `half` and `split` go by the largest value that the probe saw, and `paired` is held to the promise
 * as it stands. */
static float tolerance_of(const fg_device *device, int network, fg_scheme scheme) {
    const fg_invocation_list *list = &device->model->invocations;
    int last = fg_model_image_invocations(device->model, list) - 1;
    float magnitude = list->at[last].network == network ? device->model->magnitude : 0;
    if (magnitude == 0 && scheme != FG_SCHEME_PAIRED)
        magnitude = device->networks[network].verdict.magnitude;
    return tolerances[scheme] * FG_MAX(magnitude / (scheme == FG_SCHEME_HALF ? 1 : 10), 1);
}

static bool is_accepted(const fg_device *device, int network, int program) {
    const fg_cuda_network *own = &device->networks[network];
    return own->verdict.errors[program] <= tolerance_of(device, network, own->programs.at[program].format);
}

/* Where `paired` errs too much, it is kept for as many values as the probe accepts, found by bisection. */
static fg_status narrow_paired(fg_device *device, int network, int index, fg_error *error) {
    fg_cuda_network *own = &device->networks[network];
    fg_gpu_program *program = &own->programs.at[index];
    int accepted = 0, rejected = program->paired_count;
    float accepted_error = own->verdict.errors[index];
    for (int round = 0; rejected - accepted > 1 && (round < BISECTION_ROUNDS || accepted == 0); round++) {
        fg_gpu_program_limit_paired(&own->plan, (accepted + rejected) / 2, program);
        FG_TRY(try_program(device, network, index, error));
        if (is_accepted(device, network, index)) {
            accepted = program->paired_count;
            accepted_error = own->verdict.errors[index];
        } else {
            rejected = program->paired_count;
        }
    }
    fg_gpu_program_limit_paired(&own->plan, accepted, program);
    own->verdict.errors[index] = accepted_error;
    return fg_cuda_pack_program(device, own, program, error);
}

fg_status fg_cuda_find_program(fg_device *device, int network, int *program, fg_error *error) {
    const fg_cuda_network *own = &device->networks[network];
    for (; own->programs.at[*program].format != FG_FORMAT_FLOAT; ++*program) {
        if (!own->verdict.tried[*program])
            FG_TRY(try_program(device, network, *program, error));
        if (is_accepted(device, network, *program))
            break;
    }
    return FG_OK;
}

/* Only a network's first program can be in `paired`. Trying it also waits for the reference. */
static fg_status choose_first_program(fg_device *device, int network, fg_error *error) {
    const fg_invocation_list *list = fg_model_calibration(device->model);
    fg_cuda_network *own = &device->networks[network];
    FG_TRY(try_program(device, network, 0, error));
    for (int i = 0; i < list->count; i++) {
        float largest =
            list->at[i].network == network ? largest_of(&device->probe, device->probe.magnitudes, i) : 0;
        if (isfinite(largest))
            own->verdict.magnitude = fmaxf(own->verdict.magnitude, largest);
    }
    if (own->programs.at[0].format == FG_SCHEME_PAIRED && !is_accepted(device, network, 0))
        FG_TRY(narrow_paired(device, network, 0, error));
    return fg_cuda_find_program(device, network, &own->verdict.first_program, error);
}

fg_status fg_cuda_choose_programs(fg_device *device, fg_error *error) {
    const fg_model *model = device->model;
    /* The GPU is still making the reference, which hides this work. */
    for (int i = 0; i < model->network_count; i++)
        FG_TRY(fg_cuda_pack_program(device, &device->networks[i], device->networks[i].programs.at, error));
    /* A sampler's networks read states, whose size its latent says little about. */
    float squared_norm = fg_model_is_sampler(model) || model->normalizes_latent || model->latent_is_integer
                             ? INFINITY
                             : largest_squared_norm(device);
    for (int i = 0; i < model->network_count; i++)
        if (device->networks[i].plan.uses_tensor_cores)
            FG_TRY(choose_first_program(device, i, error));
    float spare = tolerance_of(device, 0, FG_SCHEME_PAIRED) / device->networks->verdict.errors[0];
    device->probe.squared_norm_limit = fminf(fmaxf(spare, min_norm_margin), max_norm_margin) * squared_norm;
    return FG_OK;
}
