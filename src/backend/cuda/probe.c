/* Loading a model. A probe of fixed latents runs in float32; it sets the scales, and it is the reference that
 * a tier must meet before it makes any image. So scales and tiers follow from the model, never from
 * a batch. */
#include "backend/cuda/device.h"

#include "shared/philox.h"

#include <omp.h>
#include <stdio.h>
#include <string.h>

enum {
    COPY_THREADS = 4, /* more are no faster */
    PIECE_BYTES = 64 << 10,
};

/* Changing the seed changes the last bits of images. */
static const uint64_t probe_seed = 0x70726f6265;

/* What a tier's error must stay under. For FP8, whose errors come within reach of the promised 3e-4, the
 * error is a forecast for the worst of 10^8 images. For the others it is the probe's largest: the split
 * scheme is within a few times float32's own error, and half precision is only kept from making another
 * picture. */
static const float tolerances[] = {
    [FG_SCHEME_HALF] = 2e-2f,
    [FG_SCHEME_FP8] = 2.7e-4f,
    [FG_SCHEME_SPLIT] = 1e-4f,
};

/* Images' largest errors follow an extreme-value law, by which one in 10^8 lies so far above the mean. */
static const double forecast_deviations = 14;

/* Errors grow with the latent, so the probe vouches for FP8 only up to this multiple of its own energy. */
static const float energy_margin = 1.5f;

static float largest_energy(const fg_device *device) {
    float largest = 0;
    for (int image = 0; image < device->probe_count; image++) {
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

static fg_status run_probe(fg_device *device, fg_tier tier, fg_error *error) {
    fg_chain chain = {
        .tier = tier,
        .source = {.seeding = fg_model_seeding(device->model, probe_seed)},
        .count = device->probe_count,
        .pixels = {.dtype = FG_DTYPE_FLOAT32},
        .images = tier == FG_TIER_FLOAT32 ? device->probe_reference : device->probe_images,
        .flags = device->probe_flags,
        .calibrate = tier == FG_TIER_FLOAT32,
    };
    return fg_cuda_run_chain(device, &chain, error);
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
    if (tier != FG_SCHEME_FP8 || isinf(largest))
        return largest;
    double variance = (squares - sum * sum / count) / FG_MAX(count - 1, 1);
    return (float)(sum / count + forecast_deviations * sqrt(FG_MAX(variance, 0)));
}

static fg_status try_tier(fg_device *device, int place, fg_error *error) {
    FG_TRY(run_probe(device, device->plan.tiers[place], error));
    fg_launch launch = {.stream = device->compute, .count = device->probe_count};
    FG_CUDA_TRY(fg_cuda_compare(device->probe_images, device->probe_reference,
                                (int)fg_shape_size(fg_model_image(device->model)), device->probe_differences,
                                launch));
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    device->probe.errors[place] =
        tier_error(device->plan.tiers[place], device->probe_differences, device->probe_count);
    device->probe.tried[place] = true;
    return FG_OK;
}

fg_status fg_cuda_find_tier(fg_device *device, int *place, fg_error *error) {
    for (; device->plan.tiers[*place] != FG_TIER_FLOAT32; ++*place) {
        if (!device->probe.tried[*place])
            FG_TRY(try_tier(device, *place, error));
        if (device->probe.errors[*place] <= tolerances[device->plan.tiers[*place]])
            break;
    }
    return FG_OK;
}

/* Without peer access the driver copies through the host. Later tiers are probed again when first needed:
 * the twin's thread may be doing just that. */
static fg_status copy_twin(fg_device *device, const fg_device *twin, fg_error *error) {
    int reachable = 0;
    if (device->ordinal != twin->ordinal)
        FG_CUDA_TRY(cudaDeviceCanAccessPeer(&reachable, device->ordinal, twin->ordinal));
    cudaError_t result = reachable ? cudaDeviceEnablePeerAccess(twin->ordinal, 0) : cudaSuccess;
    if (result != cudaSuccess && result != cudaErrorPeerAccessAlreadyEnabled &&
        result != cudaErrorTooManyPeers)
        return fg_cuda_failure(device, result, "cudaDeviceEnablePeerAccess", error);
    FG_CUDA_TRY(cudaMemcpyPeerAsync(device->weights_block, device->ordinal, twin->weights_block,
                                    twin->ordinal, device->weights_bytes, device->compute));
    device->first_tier = twin->first_tier;
    device->probe.energy_limit = twin->probe.energy_limit;
    for (int place = 0; place <= twin->first_tier; place++) {
        device->probe.tried[place] = twin->probe.tried[place];
        device->probe.errors[place] = twin->probe.errors[place];
    }
    return FG_OK;
}

static void copy_in_parallel(char *to, const char *from, size_t bytes, int threads) {
#pragma omp parallel for num_threads(threads)
    for (size_t at = 0; at < bytes; at += PIECE_BYTES)
        memcpy(to + at, from + at, FG_MIN(PIECE_BYTES, bytes - at));
}

/* The driver would stage pageable memory on one thread, at a fifth of the link's rate. */
static fg_status upload_parameters(fg_device *device, fg_error *error) {
    size_t bytes = device->model->parameter_count * sizeof(float);
    int threads =
        FG_MIN(device->options.threads > 0 ? device->options.threads : omp_get_max_threads(), COPY_THREADS);
    for (size_t at = 0; at < bytes; at += FG_STAGE_BYTES) {
        char *stage = device->stages[at / FG_STAGE_BYTES % FG_LENGTH(device->stages)];
        size_t size = FG_MIN(FG_STAGE_BYTES, bytes - at);
        copy_in_parallel(stage, (const char *)device->model->parameters + at, size, threads);
        FG_CUDA_TRY(cudaStreamSynchronize(device->compute)); /* frees the other stage */
        FG_CUDA_TRY(cudaMemcpyAsync((char *)device->parameters + at, stage, size, cudaMemcpyHostToDevice,
                                    device->compute));
    }
    return FG_OK;
}

static fg_status upload(fg_device *device, fg_error *error) {
    FG_TRY(upload_parameters(device, error));
    if (device->plan.tier_count == 1)
        return FG_OK;
    FG_TRY(run_probe(device, FG_TIER_FLOAT32, error));
    device->probe.energy_limit = energy_margin * largest_energy(device);
    return fg_cuda_find_tier(device, &device->first_tier, error);
}

fg_status fg_cuda_load(fg_device *device, const fg_device *twin, fg_error *error) {
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    bool alike = twin && twin->abilities.family == device->abilities.family &&
                 twin->abilities.shared_bytes == device->abilities.shared_bytes;
    FG_TRY(alike ? copy_twin(device, twin, error) : upload(device, error));
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    return FG_OK;
}

void fg_cuda_explain(const fg_device *device, int layer, fg_kernel_choice *choice) {
    const fg_step *step = &device->plan.steps[layer];
    int place = device->first_tier;
    fg_tier tier = device->plan.tiers[place];
    if (step->kernel && tier != FG_TIER_FLOAT32)
        snprintf(choice->kernel, sizeof choice->kernel, "%s %s", step->kernel->name,
                 fg_tier_name(fg_step_scheme(step, tier)));
    else
        snprintf(choice->kernel, sizeof choice->kernel, fg_step_multiplies(step) ? "conv_fp32" : "pointwise");

    const char *separator = *step->declined ? "; " : "";
    if (!step->kernel)
        snprintf(choice->reason, sizeof choice->reason, "%s",
                 *step->declined ? step->declined : "the only one");
    else if (place > 0)
        snprintf(choice->reason, sizeof choice->reason, "%s%sprobe rejected %s, for an error of %.1e",
                 step->declined, separator, fg_tier_name(device->plan.tiers[place - 1]),
                 device->probe.errors[place - 1]);
    else
        snprintf(choice->reason, sizeof choice->reason, "%s%sprobe accepted an error of %.1e", step->declined,
                 separator, device->probe.errors[place]);
}
