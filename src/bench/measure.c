#include "bench/measure.h"

#include "base/clock.h"
#include "base/median.h"
#include "graph/reference.h"
#include "runtime/batch_size.h"
#include "shared/philox.h"

#include <stdlib.h>
#include <string.h>

enum {
    PARTS = 9,
    PAGE_BYTES = 4096,
};

static const double warm_up_share = 0.25;

/* A device with a buffer for each lane, and the batches that are in flight on it. */
typedef struct {
    const fg_bench_setup *setup;
    fg_device_options options;
    fg_device *device;
    size_t batch, image_bytes;
    void *images[FG_LANES];
    float *latents; /* one batch, if they are uploaded */
    uint64_t submitted, finished;
    bool times_layers;
    double load_seconds;
} session;

static const double checked_flops = 3e10;

/* Further inputs are all 1. */
static void make_row(const fg_model *model, uint64_t image, float *row) {
    fg_seeded_latent(fg_model_seeding(model, 0), image, (size_t)model->latent_size, row);
    for (int i = model->latent_size; i < model->row_size; i++)
        row[i] = 1;
}

static void close_session(session *s) {
    const fg_backend *backend = s->setup->backend;
    fg_error ignored; /* batches are left in flight only after an earlier failure */
    for (; s->finished < s->submitted; s->finished++)
        (void)backend->wait(s->device, (int)(s->finished % FG_LANES), NULL, &ignored);
    for (int lane = 0; lane < FG_LANES && s->images[lane]; lane++)
        backend->release(s->device, s->images[lane]);
    backend->close(s->device);
    free(s->latents);
}

static fg_status open_session(session *s, fg_error *error) {
    const fg_backend *backend = s->setup->backend;
    const fg_model *model = s->setup->model;
    s->image_bytes = fg_shape_size(fg_model_image(model)) * fg_dtype_bytes(s->options.pixels.dtype);
    FG_TRY(backend->open(s->setup->ordinal, &s->device, error));
    fg_batch_limits limits;
    FG_TRY(backend->plan(s->device, model, &s->options, &limits, error));
    s->batch = fg_batch_size(&limits, &(fg_batch_demand){.requested = s->options.batch});
    FG_TRY(backend->reserve(s->device, s->batch, error));
    for (int lane = 0; lane < FG_LANES; lane++)
        FG_TRY(backend->allocate(s->device, s->batch * s->image_bytes, &s->images[lane], error));
    double start = fg_clock_seconds();
    FG_TRY(backend->load(s->device, NULL, error));
    s->load_seconds = fg_clock_seconds() - start;
    return FG_OK;
}

static fg_status keep_host_latents(session *s, fg_error *error) {
    size_t row_size = (size_t)s->setup->model->row_size;
    s->latents = malloc(s->batch * row_size * sizeof(float));
    if (!s->latents)
        return FG_FAIL(error, FG_FAILURE, "out of memory for %zu latents", s->batch);
    for (size_t i = 0; i < s->batch; i++)
        make_row(s->setup->model, i, s->latents + i * row_size);
    return FG_OK;
}

/* Uploaded latents are the same in every batch, so that making them is not what is timed. */
static uint64_t first_image(const session *s, uint64_t batch_index) {
    return s->latents ? 0 : batch_index * s->batch;
}

/* Keeps every lane busy unless `draining`, and returns when one more batch is whole. */
static fg_status finish_batch(session *s, bool draining, fg_batch_times *times, fg_error *error) {
    const fg_backend *backend = s->setup->backend;
    for (; !draining && s->submitted < s->finished + FG_LANES; s->submitted++) {
        fg_batch batch = {.count = s->batch,
                          .latents = s->latents,
                          .first = first_image(s, s->submitted),
                          .seeding = fg_model_seeding(s->setup->model, 0),
                          .untimed = !s->times_layers};
        int lane = (int)(s->submitted % FG_LANES);
        FG_TRY(backend->submit(s->device, lane, &batch, s->images[lane], error));
    }
    int lane = (int)(s->finished++ % FG_LANES);
    FG_TRY(backend->wait(s->device, lane, times, error));

    /* Managed memory has not reached the host until the host has read it. */
    if (s->options.memory == FG_MEMORY_MANAGED || s->options.memory == FG_MEMORY_MANAGED_PREFETCH)
        for (size_t at = 0; at < s->batch * s->image_bytes; at += PAGE_BYTES)
            (void)((volatile const char *)s->images[lane])[at];
    return FG_OK;
}

/* Whole turns of the lanes: a blocking copy makes batches finish in bursts. */
static fg_status run_for(session *s, double seconds, double *rate, fg_error *error) {
    uint64_t before = s->finished;
    double start = fg_clock_seconds();
    double elapsed = 0;
    do {
        for (int lane = 0; lane < FG_LANES; lane++)
            FG_TRY(finish_batch(s, false, NULL, error));
        elapsed = fg_clock_seconds() - start;
    } while (elapsed < seconds);
    *rate = (double)((s->finished - before) * s->batch) / elapsed;
    return FG_OK;
}

static fg_status sustain(session *s, fg_bench_rate *rate, fg_error *error) {
    double rates[PARTS];
    FG_TRY(run_for(s, warm_up_share * s->setup->seconds, rates, error));
    for (int part = 0; part < PARTS; part++)
        FG_TRY(run_for(s, s->setup->seconds / PARTS, &rates[part], error));
    rate->median = fg_median(rates, PARTS);
    rate->lowest = rates[0];
    rate->highest = rates[PARTS - 1];
    return FG_OK;
}

/* Straight after a sustained run, so at its clocks. */
static fg_status time_layers(session *s, double (*seconds)[PARTS], fg_bench_result *result, fg_error *error) {
    int layer_count = fg_model_layer_count(s->setup->model);
    s->times_layers = true;
    for (uint64_t untimed = s->submitted; s->finished < untimed;)
        FG_TRY(finish_batch(s, false, NULL, error));
    for (int part = 0; part < PARTS; part++) {
        fg_batch_times times;
        FG_TRY(finish_batch(s, false, &times, error));
        for (int i = 0; i < layer_count; i++)
            seconds[i][part] = times.layers[i].end - times.layers[i].begin;
    }
    for (int i = 0; i < layer_count; i++) {
        result->layer_seconds[i] = fg_median(seconds[i], PARTS) / (double)s->batch;
        s->setup->backend->explain(s->device, i, &result->kernels[i]);
    }
    return FG_OK;
}

/* Images spread over the last batch of a run, with what they were made from. */
typedef struct {
    size_t count;
    float *latents;
    uint64_t *indices;
    uint8_t *delivered;
    float *values;
    double *truth;
} sample;

static fg_status take_sample(session *s, const sample *taken, fg_error *error) {
    const fg_model *model = s->setup->model;
    while (s->finished < s->submitted)
        FG_TRY(finish_batch(s, true, NULL, error));
    const char *images = s->images[(s->finished - 1) % FG_LANES];
    for (size_t i = 0; i < taken->count; i++) {
        size_t place = i * (s->batch - 1) / FG_MAX(taken->count - 1, 1);
        uint64_t image = first_image(s, s->finished - 1) + place;
        make_row(model, image, taken->latents + i * (size_t)model->row_size);
        taken->indices[i] = image;
        FG_TRY(s->setup->backend->copy(s->device, taken->delivered + i * s->image_bytes,
                                       images + place * s->image_bytes, s->image_bytes, error));
    }
    return FG_OK;
}

/* Makes the sample again as float32, since bytes cannot show a small error. */
static fg_status remake_sample(const session *s, const sample *taken, fg_error *error) {
    const fg_backend *backend = s->setup->backend;
    const fg_model *model = s->setup->model;
    session alone = {.setup = s->setup, .options = s->options};
    alone.options.pixels.dtype = FG_DTYPE_FLOAT32;
    alone.options.memory = FG_MEMORY_PAGEABLE;
    alone.options.batch = taken->count;
    fg_status status = open_session(&alone, error);
    for (size_t done = 0; done < taken->count && status == FG_OK; done += alone.batch) {
        fg_batch batch = {.count = FG_MIN(alone.batch, taken->count - done),
                          .latents = taken->latents + done * (size_t)model->row_size,
                          .indices = taken->indices + done};
        status =
            backend->submit(alone.device, 0, &batch, (char *)taken->values + done * alone.image_bytes, error);
        if (status == FG_OK)
            status = backend->wait(alone.device, 0, NULL, error);
    }
    close_session(&alone);
    return status;
}

static fg_status judge_sample(session *s, const sample *taken, double *max_abs_error, fg_error *error) {
    const fg_model *model = s->setup->model;
    fg_pixel_format pixels = s->options.pixels;
    FG_TRY(take_sample(s, taken, error));
    FG_TRY(remake_sample(s, taken, error));
    fg_batch batch = {.count = taken->count, .latents = taken->latents, .indices = taken->indices};
    FG_TRY(fg_reference_batch(model, &batch, taken->truth, error));
    for (size_t i = 0; i < taken->count * fg_shape_size(fg_model_image(model)); i++) {
        double difference = fabs(taken->values[i] - taken->truth[i]);
        bool same = pixels.dtype == FG_DTYPE_FLOAT32
                        ? ((const float *)taken->delivered)[i] == taken->values[i]
                        : taken->delivered[i] == fg_quantize(pixels.quantizer, taken->values[i]);
        if (!same || !isfinite(difference))
            return FG_FAIL(error, FG_FAILURE, "value %zu of the timed run's sample is wrong (expected %g)", i,
                           taken->truth[i]);
        *max_abs_error = FG_MAX(*max_abs_error, difference);
    }
    return FG_OK;
}

static fg_status verify(session *s, double *max_abs_error, fg_error *error) {
    if (s->setup->checked == 0) {
        *max_abs_error = NAN;
        while (s->finished < s->submitted)
            FG_TRY(finish_batch(s, true, NULL, error));
        return FG_OK;
    }
    /* The reference is slow, so a large model has fewer images checked. */
    size_t affordable = (size_t)(checked_flops / FG_MAX(fg_model_flops(s->setup->model), 1));
    size_t count = FG_MIN(FG_MIN(s->setup->checked, s->batch), FG_MAX(affordable, 1));
    size_t values = count * fg_shape_size(fg_model_image(s->setup->model));
    sample taken = {
        .count = count,
        .latents = malloc(count * (size_t)s->setup->model->row_size * sizeof(float)),
        .indices = malloc(count * sizeof(uint64_t)),
        .delivered = malloc(count * s->image_bytes),
        .values = malloc(values * sizeof(float)),
        .truth = malloc(values * sizeof(double)),
    };
    fg_status status = taken.latents && taken.indices && taken.delivered && taken.values && taken.truth
                           ? judge_sample(s, &taken, max_abs_error, error)
                           : FG_FAIL(error, FG_FAILURE, "out of memory for %zu images to check", count);
    free(taken.latents);
    free(taken.indices);
    free(taken.delivered);
    free(taken.values);
    free(taken.truth);
    return status;
}

static fg_status measure_link(const session *from, const session *to, double *bytes_per_second,
                              fg_error *error) {
    size_t bytes = FG_MIN(from->batch, to->batch) * from->image_bytes;
    double rates[PARTS];
    for (int part = 0; part < PARTS; part++) {
        double start = fg_clock_seconds();
        FG_TRY(from->setup->backend->copy(from->device, to->images[0], from->images[0], bytes, error));
        rates[part] = (double)bytes / (fg_clock_seconds() - start);
    }
    *bytes_per_second = fg_median(rates, PARTS);
    return FG_OK;
}

static fg_status measure(session *on_device, session *to_host, fg_bench_result *result, fg_error *error) {
    FG_TRY(open_session(on_device, error));
    result->batch = on_device->batch;
    result->load_seconds = on_device->load_seconds;
    if (on_device->setup->model->input_count > 0)
        FG_TRY(keep_host_latents(on_device, error));
    FG_TRY(sustain(on_device, &result->device, error));
    size_t layer_count = (size_t)fg_model_layer_count(on_device->setup->model);
    double(*seconds)[PARTS] = malloc(layer_count * sizeof *seconds);
    result->layer_seconds = malloc(layer_count * sizeof *result->layer_seconds);
    result->kernels = malloc(layer_count * sizeof *result->kernels);
    fg_status status =
        seconds && result->layer_seconds && result->kernels
            ? time_layers(on_device, seconds, result, error)
            : FG_FAIL(error, FG_FAILURE, "out of memory for the times of %zu layers", layer_count);
    free(seconds);
    FG_TRY(status);
    FG_TRY(verify(on_device, &result->max_abs_error, error));
    result->host = result->device;
    if (on_device->setup->backend == &fg_cpu_backend)
        return FG_OK;

    FG_TRY(open_session(to_host, error));
    if (to_host->setup->upload_latents || to_host->setup->model->input_count > 0)
        FG_TRY(keep_host_latents(to_host, error));
    FG_TRY(sustain(to_host, &result->host, error));
    FG_TRY(verify(to_host, &result->max_abs_error, error));
    return measure_link(on_device, to_host, &result->link_bytes_per_second, error);
}

fg_status fg_bench_measure(const fg_bench_setup *setup, fg_bench_result *result, fg_error *error) {
    session on_device = {.setup = setup, .options = setup->options};
    session to_host = on_device;
    on_device.options.memory = FG_MEMORY_DEVICE;
    on_device.options.timed = true;
    *result = (fg_bench_result){0};
    fg_status status = measure(&on_device, &to_host, result, error);
    close_session(&to_host);
    close_session(&on_device);
    return status;
}

void fg_bench_result_free(fg_bench_result *result) {
    free(result->layer_seconds);
    free(result->kernels);
}
