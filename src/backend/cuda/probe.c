/* Calibration. A probe of fixed latents runs in float32; it sets the scales, and it is the reference that a
 * tier must meet before it makes any image. So scales and tiers follow from the model, never from a batch. */
#include "backend/cuda/device.h"

#include "shared/philox.h"

enum {
    MIN_PROBE_IMAGES = 32,
    MAX_PROBE_IMAGES = 1024,
    SAMPLED_VALUES = 1 << 21, /* of all the probe's images */
    MIN_SAMPLE_SIZE = 1 << 12,
    BISECTION_ROUNDS = 4,
};

/* The probe has an image of each class unless that is more work than this. */
static const double max_probe_flops = 3e12;

/* Changing the seed changes the last bits of images. */
static const uint64_t probe_seed = 0x70726f6265;

/* What a tier's error must stay under. For `paired`, whose errors come within reach of the promised 3e-4, the
 * error is a forecast for the worst of 10^8 images. For the others it is the probe's largest: the split
 * scheme is within a few times float32's own error, and half precision is only kept from making another
 * picture. */
static const float tolerances[] = {
    [FG_SCHEME_HALF] = 2e-2f,
    [FG_SCHEME_PAIRED] = 2.7e-4f,
    [FG_SCHEME_SPLIT] = 1e-4f,
};

/* Images' largest errors follow an extreme-value law, by which one in 10^8 lies so far above the mean. */
static const double forecast_deviations = 14;

/* Errors grow with the latent, so the probe vouches for `paired` only up to a multiple of its own energy.
 * That is as large as the forecast could grow, within these bounds. */
static const float min_energy_margin = 1.5f, max_energy_margin = 4;

/* An image's largest error is about this much above that of a sample of it. */
static const float sampling_margin = 1.3f;

/* Where an image is rounded to whole numbers, a small error shows as a whole step in a few values. Their mean
 * is the mean error before rounding, and the largest error is about so many times that. */
static const float largest_over_mean = 8;

void fg_cuda_size_probe(fg_device *device) {
    const fg_model *model = device->model;
    double affordable = fmin(max_probe_flops / FG_MAX(fg_model_flops(model), 1), MAX_PROBE_IMAGES);
    fg_probe *probe = &device->probe;
    probe->count = FG_MAX(FG_MIN(model->class_count, (int)affordable), MIN_PROBE_IMAGES);
    probe->sample_size = FG_MIN((int)fg_shape_size(fg_model_image(model)),
                                FG_MAX(SAMPLED_VALUES / probe->count, MIN_SAMPLE_SIZE));
}

static float largest_energy(const fg_device *device) {
    float largest = 0;
    for (int image = 0; image < device->probe.count; image++) {
        float energy = 0;
        float values[4] = {0};
        for (int i = 0; i < device->model->latent_size; i++) {
            if (i % 4 == 0)
                fg_seeded_block(fg_model_seeding(device->model, probe_seed), (uint64_t)image, (uint32_t)i / 4,
                                values);
            energy += values[i % 4] * values[i % 4];
        }
        largest = FG_MAX(largest, energy);
    }
    return largest;
}

/* Keeps the reference on the float32 tier, and compares with it on the others. */
static fg_status run_probe(fg_device *device, fg_gpu_program *program, fg_error *error) {
    const fg_probe *probe = &device->probe;
    bool is_reference = program->tier == FG_FORMAT_FLOAT;
    int at_once = FG_MIN(program->capacity, device->programs[device->program_count - 1].capacity);
    fg_gpu_run run = {
        .program = program,
        .source = {.labels = probe->labels, .seeding = fg_model_seeding(device->model, probe_seed)},
        .pixels = {.dtype = FG_DTYPE_FLOAT32},
        .images = probe->images,
        .flags = probe->flags,
        .calibrates = is_reference};
    for (int done = 0; done < probe->count; done += at_once) {
        run.count = FG_MIN(probe->count - done, at_once);
        run.source.skipped = done;
        FG_TRY(fg_cuda_run(device, &run, error));
        fg_sampling sampling = {probe->reference + (size_t)done * (size_t)probe->sample_size,
                                (int)fg_shape_size(fg_model_image(device->model)), probe->sample_size,
                                is_reference ? NULL : probe->differences + done,
                                device->model->rounds_output};
        FG_CUDA_TRY(fg_cuda_sample(probe->images, sampling,
                                   (fg_launch){.stream = device->compute, .count = run.count}));
    }
    return FG_OK;
}

/* From each probe image's largest error. Infinity if any is. */
static float tier_error(fg_tier tier, const float *errors, int count) {
    double sum = 0;
    double squares = 0;
    float largest = 0;
    for (int i = 0; i < count; i++) {
        sum += errors[i];
        squares += (double)errors[i] * errors[i];
        largest = FG_MAX(largest, errors[i]);
    }
    if (tier != FG_SCHEME_PAIRED || isinf(largest))
        return largest;
    double variance = (squares - sum * sum / count) / FG_MAX(count - 1, 1);
    return (float)(sum / count + forecast_deviations * sqrt(FG_MAX(variance, 0)));
}

/* Float32's own error grows with the range of the image, and so may a tier's. */
static float tolerance_of(const fg_device *device, fg_tier tier) {
    return tolerances[tier] * FG_MAX(device->model->magnitude / (tier == FG_SCHEME_HALF ? 1 : 10), 1);
}

static fg_status try_tier(fg_device *device, int place, fg_error *error) {
    fg_probe *probe = &device->probe;
    FG_TRY(run_probe(device, &device->programs[place], error));
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    bool sampled = (size_t)probe->sample_size < fg_shape_size(fg_model_image(device->model));
    probe->errors[place] = tier_error(device->programs[place].tier, probe->differences, probe->count) *
                           (device->model->rounds_output ? largest_over_mean
                            : sampled                    ? sampling_margin
                                                         : 1);
    probe->tried[place] = true;
    return FG_OK;
}

static bool is_accepted(const fg_device *device, int place) {
    return device->probe.errors[place] <= tolerance_of(device, device->programs[place].tier);
}

/* Where `paired` errs too much, it is kept for as many values as the probe accepts, found by bisection. */
static fg_status narrow_paired(fg_device *device, int place, fg_error *error) {
    fg_gpu_program *program = &device->programs[place];
    int accepted = 0, rejected = program->paired_count;
    float accepted_error = device->probe.errors[place];
    for (int round = 0; rejected - accepted > 1 && (round < BISECTION_ROUNDS || accepted == 0); round++) {
        fg_gpu_program_limit_paired(&device->plan, (accepted + rejected) / 2, program);
        FG_TRY(try_tier(device, place, error));
        if (is_accepted(device, place))
            accepted_error = device->probe.errors[place];
        *(is_accepted(device, place) ? &accepted : &rejected) = program->paired_count;
    }
    fg_gpu_program_limit_paired(&device->plan, accepted, program);
    device->probe.errors[place] = accepted_error;
    return FG_OK;
}

fg_status fg_cuda_find_tier(fg_device *device, int *place, fg_error *error) {
    for (; device->programs[*place].tier != FG_FORMAT_FLOAT; ++*place) {
        if (!device->probe.tried[*place]) {
            FG_TRY(try_tier(device, *place, error));
            if (device->programs[*place].tier == FG_SCHEME_PAIRED && !is_accepted(device, *place))
                FG_TRY(narrow_paired(device, *place, error));
        }
        if (is_accepted(device, *place))
            break;
    }
    return FG_OK;
}

static fg_status pack_weights(fg_device *device, int index, fg_error *error) {
    const fg_node *node = &device->model->graph.nodes[index];
    const fg_gpu_node *own = &device->plan.nodes[index];
    fg_conv conv = fg_node_conv(node);
    float terms = (float)(fg_node_flops(node) / 2 / (double)fg_shape_size(node->out));
    FG_CUDA_TRY(fg_cuda_pack(&conv, terms, fg_cuda_constant(device, node->operands[FG_OPERAND_B]),
                             fg_cuda_constant(device, node->operands[FG_OPERAND_BIAS]),
                             device->plan.values[node->operands[FG_OPERAND_A].value].scales,
                             own->packed.layout == FG_LAYOUT_TAPS ? device->plan.values[node->output].scales
                                                                  : (fg_scales){0},
                             &own->packed, device->scratch, device->compute));
    return FG_OK;
}

fg_status fg_cuda_calibrate(fg_device *device, fg_error *error) {
    const fg_graph *graph = &device->model->graph;
    FG_TRY(run_probe(device, &device->programs[device->program_count - 1], error));
    for (int i = 0; i < graph->node_count; i++) {
        fg_scales scales = device->plan.values[graph->nodes[i].output].scales;
        if (scales.channels > 0)
            FG_CUDA_TRY(
                fg_cuda_choose_scales(scales, !fg_cuda_measures_linear(&device->plan, i), device->compute));
        if (device->plan.nodes[i].kernel->call == FG_CALL_TENSOR)
            FG_TRY(pack_weights(device, i, error));
    }
    FG_TRY(fg_cuda_find_tier(device, &device->first_place, error));
    float spare = tolerance_of(device, FG_SCHEME_PAIRED) / device->probe.errors[0];
    device->probe.energy_limit =
        fminf(fmaxf(spare, min_energy_margin), max_energy_margin) * largest_energy(device);
    return FG_OK;
}

void fg_cuda_explain(const fg_device *device, int layer, fg_kernel_choice *choice) {
    int place = device->first_place, first_layer = fg_model_first_layer(device->model),
        index = first_layer + layer;
    const fg_gpu_program *program = &device->programs[place];
    const fg_gpu_node *own = &device->plan.nodes[index];
    *choice = (fg_kernel_choice){.fell_back = place > 0 && (program->tier == FG_FORMAT_FLOAT ||
                                                            device->programs[0].tier == FG_SCHEME_HALF)};
    if (own->host && program->tier != FG_FORMAT_FLOAT) {
        snprintf(choice->kernel, sizeof choice->kernel, "fused");
        snprintf(choice->reason, sizeof choice->reason, "in the epilogue of layer %d",
                 FG_MAX(own->host - first_layer, 0));
        return;
    }
    const fg_gpu_step *step = program->steps;
    while (step->index != index)
        step++;
    bool multiplies = step->kernel->call == FG_CALL_TENSOR || step->kernel->call == FG_CALL_ATTENTION;
    fg_scheme scheme = step->kernel->call == FG_CALL_TENSOR
                           ? program->buffers[step->operands[FG_OPERAND_A]].format
                       : program->tier == FG_SCHEME_HALF ? FG_SCHEME_HALF
                                                         : FG_SCHEME_SPLIT;
    snprintf(choice->kernel, sizeof choice->kernel, "%s%s%s", step->kernel->name, multiplies ? " " : "",
             multiplies ? fg_tier_name(scheme) : "");

    const char *separator = *own->declined ? "; " : "";
    if (own->kernel == own->float_kernel)
        snprintf(choice->reason, sizeof choice->reason, "%s",
                 *own->declined ? own->declined : "the only one");
    else if (step->kernel->call == FG_CALL_TENSOR &&
             fg_gpu_program_withholds(program, &device->plan.values[step->node.operands[FG_OPERAND_A].value]))
        snprintf(choice->reason, sizeof choice->reason, "%s%sprobe withheld paired, to keep an error of %.1e",
                 own->declined, separator, device->probe.errors[place]);
    else if (place > 0)
        snprintf(choice->reason, sizeof choice->reason, "%s%sprobe rejected %s, for an error of %.1e",
                 own->declined, separator, fg_tier_name(device->programs[place - 1].tier),
                 device->probe.errors[place - 1]);
    else
        snprintf(choice->reason, sizeof choice->reason, "%s%sprobe accepted an error of %.1e", own->declined,
                 separator, device->probe.errors[place]);
}
