#include "bench/measure.h"

#include "base/allocate.h"
#include "base/clock.h"
#include "base/median.h"
#include "graph/reference.h"
#include "runtime/batch_size.h"
#include "shared/philox.h"

#include <string.h>

enum {
    MAX_PARTS = 9,
    PAGE_BYTES = 4096,
};

static const double warm_up_share = 0.25;
/* Slow batches are timed as often as fit in this, and at least once. A run of under a second shortens it. */
static const double slow_run_seconds = 3;
static const double checked_flops = 1e10; /* some seconds of the float64 reference */

/* A device with a buffer for each lane, and the batches that are in flight on it. */
typedef struct {
    const fg_bench_setup *setup;
    fg_model model; /* borrows all of the setup's but `probe_rows`, and may run its calibration as its list */
    fg_device_options options;
    bool uploads;
    fg_device *device;
    size_t batch, image_bytes;
    uint64_t lanes;
    void *images[FG_LANES];
    float *rows; /* one batch, if they are uploaded */
    uint64_t submitted, finished;
    bool times_layers;
    fg_batch_times times; /* of the last batch, if it was timed */
    double load_seconds, batch_seconds;
} session;

/* Named inputs are all 1. */
static fg_status make_rows(const fg_model *model, size_t count, float **rows, fg_error *error) {
    FG_TRY(FG_ALLOCATE(*rows, count * (size_t)model->row_size, "the latents", error));
    for (size_t image = 0; image < count; image++) {
        float *row = *rows + image * (size_t)model->row_size;
        fg_seeded_latent(fg_model_seeding(model, 0), image, (size_t)model->latent_size, row);
        for (int i = model->latent_size; i < model->row_size; i++)
            row[i] = 1;
    }
    return FG_OK;
}

static void close_session(session *s) {
    const fg_backend *backend = s->setup->backend;
    fg_error ignored; /* batches are left in flight only after an earlier failure */
    for (; s->finished < s->submitted; s->finished++)
        (void)backend->wait(s->device, (int)(s->finished % s->lanes), NULL, &ignored);
    for (int lane = 0; lane < FG_LANES && s->images[lane]; lane++)
        backend->release(s->device, s->images[lane]);
    backend->close(s->device);
    free(s->rows);
    free(s->model.probe_rows);
}

/* As in a job, a GPU's probe is shown the rows that the GPU will be given. */
static fg_status borrow_model(session *s, const fg_model *model, fg_error *error) {
    s->model = *model;
    s->model.probe_rows = NULL;
    s->model.probe_row_count = 0;
    if (!s->uploads || !fg_model_wants_probe_rows(model))
        return FG_OK;
    float *rows;
    FG_TRY(make_rows(model, FG_PROBE_ROWS, &rows, error));
    fg_status status = fg_model_set_probe_rows(&s->model, rows, FG_PROBE_ROWS, error);
    free(rows);
    return status;
}

static fg_status open_session(session *s, const fg_model *model, fg_error *error) {
    const fg_backend *backend = s->setup->backend;
    FG_TRY(borrow_model(s, model, error));
    s->image_bytes = fg_shape_size(fg_model_image(model)) * fg_dtype_bytes(s->options.pixels.dtype);
    FG_TRY(backend->open(s->setup->ordinal, &s->device, error));
    fg_batch_limits limits;
    FG_TRY(backend->plan(s->device, &s->model, &s->options, &limits, error));
    s->lanes = (uint64_t)limits.lanes;
    s->times_layers =
        s->options.timed && s->lanes == 1; /* such batches may be too slow to run for that alone */
    s->batch = fg_batch_size(&limits, &(fg_batch_demand){.requested = s->options.batch});
    FG_TRY(backend->reserve(s->device, s->batch, error));
    for (int lane = 0; lane < limits.lanes; lane++)
        FG_TRY(backend->allocate(s->device, s->batch * s->image_bytes, &s->images[lane], error));
    double start = fg_clock_seconds();
    FG_TRY(backend->load(s->device, NULL, error));
    s->load_seconds = fg_clock_seconds() - start;
    return s->uploads ? make_rows(model, s->batch, &s->rows, error) : FG_OK;
}

/* Uploaded latents are the same in every batch, so that making them is not what is timed. */
static uint64_t first_image(const session *s, uint64_t batch_index) {
    return s->rows ? 0 : batch_index * s->batch;
}

/* Keeps every lane busy unless `draining`, and returns when one more batch is whole. */
static fg_status finish_batch(session *s, bool draining, fg_batch_times *times, fg_error *error) {
    const fg_backend *backend = s->setup->backend;
    for (; !draining && s->submitted < s->finished + s->lanes; s->submitted++) {
        fg_batch batch = {.count = s->batch,
                          .latents = s->rows,
                          .first = first_image(s, s->submitted),
                          .seeding = fg_model_seeding(s->setup->model, 0),
                          .untimed = !s->times_layers};
        int lane = (int)(s->submitted % s->lanes);
        FG_TRY(backend->submit(s->device, lane, &batch, s->images[lane], error));
    }
    int lane = (int)(s->finished++ % s->lanes);
    FG_TRY(backend->wait(s->device, lane, times, error));

    /* Managed memory has not reached the host until the host has read it. */
    if (s->options.memory == FG_MEMORY_MANAGED || s->options.memory == FG_MEMORY_MANAGED_PREFETCH)
        for (size_t at = 0; at < s->batch * s->image_bytes; at += PAGE_BYTES)
            (void)((volatile const char *)s->images[lane])[at];
    return FG_OK;
}

static fg_status drain(session *s, fg_error *error) {
    while (s->finished < s->submitted)
        FG_TRY(finish_batch(s, true, NULL, error));
    return FG_OK;
}

/* Whole turns of the lanes: a blocking copy makes batches finish in bursts. */
static fg_status run_for(session *s, double seconds, double *rate, fg_error *error) {
    uint64_t before = s->finished;
    double start = fg_clock_seconds();
    double elapsed = 0;
    do {
        for (uint64_t lane = 0; lane < s->lanes; lane++)
            FG_TRY(finish_batch(s, false, s->times_layers ? &s->times : NULL, error));
        elapsed = fg_clock_seconds() - start;
    } while (elapsed < seconds);
    s->batch_seconds = elapsed / (double)(s->finished - before);
    *rate = (double)s->batch / s->batch_seconds;
    return FG_OK;
}

/* A long list is timed whole only if a batch of it takes no more than a few seconds, as judged by its
 * calibration. Otherwise the calibration stands in for it. */
static fg_status choose_list(session *s, fg_error *error) {
    fg_invocation_list whole = s->model.invocations;
    double whole_flops = fg_model_flops(&s->model), rate;
    if (fg_model_calibration(&s->model)->count >= whole.count)
        return FG_OK;
    s->model.invocations = s->model.calibration;
    FG_TRY(run_for(s, 0, &rate, error));
    FG_TRY(drain(s, error));
    if (s->batch_seconds * whole_flops <=
        fmax(s->setup->seconds, slow_run_seconds) * fg_model_flops(&s->model))
        s->model.invocations = whole;
    return FG_OK;
}

/* How many parts of this many batches there is time for; 0 if not even one. */
static int affordable_parts(const session *s, uint64_t batches) {
    double seconds = fmax(s->setup->seconds, slow_run_seconds * fmin(s->setup->seconds, 1));
    return (int)fmin(seconds / (s->batch_seconds * (double)batches), MAX_PARTS);
}

/* A first batch that takes all the time is the one part, and there is no warm-up. */
static fg_status sustain(session *s, fg_bench_rate *rate, fg_error *error) {
    double rates[MAX_PARTS];
    if (s->finished > 0 && affordable_parts(s, s->lanes) == 0)
        rates[0] = (double)s->batch / s->batch_seconds;
    else
        FG_TRY(run_for(s, warm_up_share * s->setup->seconds, rates, error));
    int parts = affordable_parts(s, s->lanes);
    for (int part = 0; part < parts; part++)
        FG_TRY(run_for(s, s->setup->seconds / parts, &rates[part], error));
    parts = FG_MAX(parts, 1);
    rate->median = fg_median(rates, (size_t)parts);
    rate->lowest = rates[0];
    rate->highest = rates[parts - 1];
    return FG_OK;
}

/* Straight after a sustained run, so at its clocks. */
static fg_status time_layers(session *s, double (*seconds)[MAX_PARTS], fg_bench_layer *layers,
                             fg_error *error) {
    int layer_count = fg_model_layer_count(&s->model), parts = FG_MAX(affordable_parts(s, 1), 1);
    s->times_layers = true;
    for (uint64_t untimed = s->submitted; s->finished < untimed;)
        FG_TRY(finish_batch(s, false, NULL, error));
    for (int part = 0; part < parts; part++) {
        if (part > 0 || !s->times.layers)
            FG_TRY(finish_batch(s, false, &s->times, error));
        for (int i = 0; i < layer_count; i++)
            seconds[i][part] = s->times.layers[i].end - s->times.layers[i].begin;
    }
    for (int i = 0, node; i < layer_count; i++) {
        layers[i].network = fg_model_find_layer(&s->model, i, &node);
        layers[i].invocations = fg_invocations_of(&s->setup->model->invocations, layers[i].network);
        layers[i].seconds = layers[i].invocations * fg_median(seconds[i], (size_t)parts) / (double)s->batch;
        s->setup->backend->explain(s->device, i, &layers[i].choice);
    }
    return FG_OK;
}

/* Turns the rate of the session's list into that of the whole list, by the times of the layers. */
static void extrapolate(const session *s, const fg_bench_layer *layers, fg_bench_rate *rate) {
    double timed = 0, whole = 0;
    if (s->model.invocations.count == s->setup->model->invocations.count)
        return;
    for (const fg_bench_layer *layer = layers; layer < layers + fg_model_layer_count(&s->model); layer++) {
        timed +=
            layer->seconds * fg_invocations_of(&s->model.invocations, layer->network) / layer->invocations;
        whole += layer->seconds;
    }
    double share = timed / whole;
    *rate = (fg_bench_rate){share * rate->median, share * rate->lowest, share * rate->highest};
}

/* Images spread over the last batch of a run, with what they were made from. */
typedef struct {
    size_t count;
    float *rows; /* NULL if the device made the latents */
    uint64_t *indices;
    uint8_t *delivered;
    float *values;
    double *truth;
} sample;

static fg_status take_sample(const session *s, sample *taken, fg_error *error) {
    size_t count = taken->count, row_size = (size_t)s->model.row_size;
    size_t values = count * fg_shape_size(fg_model_image(&s->model));
    if (s->rows)
        FG_TRY(FG_ALLOCATE(taken->rows, count * row_size, "the images to check", error));
    FG_TRY(FG_ALLOCATE(taken->indices, count, "the images to check", error));
    FG_TRY(FG_ALLOCATE(taken->delivered, count * s->image_bytes, "the images to check", error));
    FG_TRY(FG_ALLOCATE(taken->values, values, "the images to check", error));
    FG_TRY(FG_ALLOCATE(taken->truth, values, "the images to check", error));
    const char *images = s->images[(s->finished - 1) % s->lanes];
    for (size_t i = 0; i < count; i++) {
        size_t position = i * (s->batch - 1) / FG_MAX(count - 1, 1);
        taken->indices[i] = first_image(s, s->finished - 1) + position;
        if (s->rows)
            memcpy(taken->rows + i * row_size, s->rows + position * row_size, row_size * sizeof *s->rows);
        FG_TRY(s->setup->backend->copy(s->device, taken->delivered + i * s->image_bytes,
                                       images + position * s->image_bytes, s->image_bytes, error));
    }
    return FG_OK;
}

static fg_batch batch_of_sample(const session *s, const sample *taken, size_t first, size_t count) {
    return (fg_batch){.count = count,
                      .latents = taken->rows ? taken->rows + first * (size_t)s->model.row_size : NULL,
                      .indices = taken->indices + first,
                      .seeding = fg_model_seeding(&s->model, 0)};
}

/* Makes the sample again as float32, since bytes cannot show a small error. */
static fg_status remake_sample(const session *s, const sample *taken, fg_error *error) {
    const fg_backend *backend = s->setup->backend;
    session alone = {.setup = s->setup, .options = s->options, .uploads = s->uploads};
    alone.options.pixels.dtype = FG_DTYPE_FLOAT32;
    alone.options.memory = FG_MEMORY_PAGEABLE;
    alone.options.batch = taken->count;
    fg_status status = open_session(&alone, s->setup->model, error);
    alone.model.invocations = s->model.invocations;
    for (size_t done = 0; done < taken->count && status == FG_OK; done += alone.batch) {
        fg_batch batch = batch_of_sample(s, taken, done, FG_MIN(alone.batch, taken->count - done));
        status =
            backend->submit(alone.device, 0, &batch, (char *)taken->values + done * alone.image_bytes, error);
        if (status == FG_OK)
            status = backend->wait(alone.device, 0, NULL, error);
    }
    close_session(&alone);
    return status;
}

static fg_status judge_sample(const session *s, sample *taken, double *max_abs_error, fg_error *error) {
    fg_pixel_format pixels = s->options.pixels;
    FG_TRY(take_sample(s, taken, error));
    FG_TRY(remake_sample(s, taken, error));
    fg_batch batch = batch_of_sample(s, taken, 0, taken->count);
    FG_TRY(fg_reference_batch(&s->model, &batch, taken->truth, error));
    for (size_t i = 0; i < taken->count * fg_shape_size(fg_model_image(&s->model)); i++) {
        double difference = fabs(taken->values[i] - taken->truth[i]);
        bool same = pixels.dtype == FG_DTYPE_FLOAT32
                        ? ((const float *)taken->delivered)[i] == taken->values[i]
                        : taken->delivered[i] == fg_quantize(pixels.quantizer, taken->values[i]);
        if (!same || !isfinite(difference))
            return FG_FAIL(error, FG_FAILURE, "value %zu of the timed run's sample is wrong (expected %g)", i,
                           taken->truth[i]);
        *max_abs_error = fmax(*max_abs_error, difference);
    }
    return FG_OK;
}

/* The reference is slow, so a large model has fewer images checked, or none. */
static fg_status verify(session *s, double *max_abs_error, fg_error *error) {
    FG_TRY(drain(s, error));
    size_t affordable = (size_t)(checked_flops / FG_MAX(fg_model_flops(&s->model), 1));
    affordable = FG_MAX(affordable, (size_t)s->setup->checks_at_least_one);
    sample taken = {.count = FG_MIN(FG_MIN(s->setup->checked, s->batch), affordable)};
    fg_status status = taken.count > 0 ? judge_sample(s, &taken, max_abs_error, error) : FG_OK;
    free(taken.rows);
    free(taken.indices);
    free(taken.delivered);
    free(taken.values);
    free(taken.truth);
    return status;
}

static fg_status measure_link(const session *from, const session *to, double *bytes_per_second,
                              fg_error *error) {
    size_t bytes = FG_MIN(from->batch, to->batch) * from->image_bytes;
    double rates[MAX_PARTS];
    for (int part = 0; part < MAX_PARTS; part++) {
        double start = fg_clock_seconds();
        FG_TRY(from->setup->backend->copy(from->device, to->images[0], from->images[0], bytes, error));
        rates[part] = (double)bytes / (fg_clock_seconds() - start);
    }
    *bytes_per_second = fg_median(rates, MAX_PARTS);
    return FG_OK;
}

static fg_status measure_on_device(session *s, fg_bench_result *result, fg_error *error) {
    FG_TRY(open_session(s, s->setup->model, error));
    FG_TRY(choose_list(s, error));
    result->batch = s->batch;
    if (s->setup->backend->weight_bytes)
        result->weight_bytes = s->setup->backend->weight_bytes(s->device);
    result->load_seconds = s->load_seconds;
    result->timed_invocations = s->model.invocations.count;
    FG_TRY(sustain(s, &result->device, error));
    double(*seconds)[MAX_PARTS];
    FG_TRY(FG_ALLOCATE(result->layers, fg_model_layer_count(&s->model), "the times of the layers", error));
    FG_TRY(FG_ALLOCATE(seconds, fg_model_layer_count(&s->model), "the times of the layers", error));
    fg_status status = time_layers(s, seconds, result->layers, error);
    free(seconds);
    FG_TRY(status);
    extrapolate(s, result->layers, &result->device);
    return verify(s, &result->max_abs_error, error);
}

static fg_status measure_to_host(const session *on_device, session *s, fg_bench_result *result,
                                 fg_error *error) {
    FG_TRY(open_session(s, s->setup->model, error));
    s->model.invocations = on_device->model.invocations;
    FG_TRY(sustain(s, &result->host, error));
    extrapolate(s, result->layers, &result->host);
    FG_TRY(verify(s, &result->max_abs_error, error));
    return measure_link(on_device, s, &result->link_bytes_per_second, error);
}

fg_status fg_bench_measure(const fg_bench_setup *setup, fg_bench_result *result, fg_error *error) {
    session on_device = {.setup = setup, .options = setup->options, .uploads = setup->model->input_count > 0};
    session to_host = on_device;
    on_device.options.memory = FG_MEMORY_DEVICE;
    on_device.options.timed = true;
    to_host.uploads |= setup->upload_latents;
    *result = (fg_bench_result){.max_abs_error = NAN};
    fg_status status = measure_on_device(&on_device, result, error);
    result->host = result->device;
    if (status == FG_OK && setup->backend != &fg_cpu_backend)
        status = measure_to_host(&on_device, &to_host, result, error);
    close_session(&to_host);
    close_session(&on_device);
    return status;
}

void fg_bench_result_free(fg_bench_result *result) {
    free(result->layers);
}
