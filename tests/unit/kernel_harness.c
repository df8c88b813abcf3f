#include "kernel_harness.h"

#include "graph/reference.h"
#include "import/read.h"
#include "import/synthetic.h"
#include "shared/philox.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    GUARD_BYTES = 4096,
    UNWRITTEN = 0xff, /* four of them are a NaN */
    FIRST_IMAGE = 1003,
    SMALL_BATCH = 3,
    SCALED_CHANNEL = 5,
};

enum {
    DEVICE_MAIN,
    DEVICE_PEER,
    DEVICE_SMALL,
    DEVICE_OBSERVED,
    DEVICE_UINT8,
    DEVICE_COUNT,
};

static const fg_seeding seeding = {.seed = 42, .distribution = FG_DISTRIBUTION_NORMAL, .scale = 0.6f};

typedef struct {
    const kernel_target *target;
    const kernel_case *test;
    kernel_result *result;
    fg_error *error;
    fg_model model;
    size_t image_size;
    fg_device *devices[DEVICE_COUNT];
    fg_observer observer;
    fg_pixel_format pixels; /* of the last device started */
    float *latents;
    int32_t *labels; /* NULL for a model without classes */
    double *expected;
    float *images;    /* the main device's */
    uint8_t *guarded; /* guard, room for all images, guard */
} trial;

static bool is_scaled_latent(const trial *run, size_t image) {
    return run->test->twist == TWIST_SCALE_LATENTS && image % 5 == 2;
}

static bool has_scaled_map(const trial *run) {
    return run->test->twist == TWIST_SCALE_MAP || run->test->twist == TWIST_SCALE_CHANNEL;
}

static void scale_operand(trial *run, const fg_node *node, fg_operand_slot slot, size_t period,
                          size_t channels, float factor) {
    fg_operand operand = node->operands[slot];
    float *values = (float *)fg_network_constant(run->model.networks, operand).data;
    for (size_t i = 0; i < (size_t)run->model.networks->graph.values[operand.value].size; i++)
        if (run->test->twist == TWIST_SCALE_MAP || i / period % channels == SCALED_CHANNEL)
            values[i] *= factor;
}

/* ReLU commutes with a positive factor, so the images stay as they were. */
static void scale_map(trial *run) {
    const fg_node *layer = fg_model_layer(&run->model, run->test->layer), *next = layer + 1;
    size_t channels = (size_t)layer->out.channels;
    scale_operand(run, layer, FG_OPERAND_B, 1, channels, run->test->factor);
    scale_operand(run, layer, FG_OPERAND_BIAS, 1, channels, run->test->factor);
    scale_operand(run, next, FG_OPERAND_B, (size_t)next->out.channels, channels, 1 / run->test->factor);
}

static fg_batch given_batch(const trial *run, size_t first, size_t count) {
    return (fg_batch){
        .count = count,
        .latents = run->latents + first * (size_t)run->model.latent_size,
        .labels = run->labels ? run->labels + first : NULL,
        /* Without noise, another index shows that the given labels are used and not the default ones. */
        .first = (run->model.draws_noise ? FIRST_IMAGE : 101) + first,
        .seeding.seed = seeding.seed};
}

static void write_input(trial *run, size_t image) {
    size_t size = (size_t)run->model.latent_size;
    float factor = is_scaled_latent(run, image) ? run->test->factor : 1;
    float *latent = run->latents + image * size;
    fg_seeded_latent(seeding, FIRST_IMAGE + image, size, latent);
    for (size_t i = 0; i < size; i++)
        latent[i] *= factor;
    if (run->labels)
        run->labels[image] = (int32_t)((FIRST_IMAGE + image) % (size_t)run->model.class_count);
}

static fg_status prepare(trial *run) {
    size_t count = run->test->count;
    FG_TRY(run->test->path ? fg_model_read(run->test->path, NULL, &run->model, run->error)
                           : fg_model_synthesize(run->test->layers, 7, &run->model, run->error));
    if (has_scaled_map(run))
        scale_map(run);
    run->image_size = fg_shape_size(fg_model_image(&run->model));
    run->latents = calloc(count * (size_t)run->model.latent_size, sizeof(float));
    run->labels = run->model.class_count ? malloc(count * sizeof(int32_t)) : NULL;
    run->expected = malloc(count * run->image_size * sizeof(double));
    run->images = malloc(count * run->image_size * sizeof(float));
    run->guarded = malloc(count * run->image_size * sizeof(float) + 2 * (size_t)GUARD_BYTES);
    if (!run->latents || (run->model.class_count && !run->labels) || !run->expected || !run->images ||
        !run->guarded)
        return FG_FAIL(run->error, FG_FAILURE, "out of memory");
    for (size_t image = 0; image < count; image++)
        write_input(run, image);
    fg_batch batch = given_batch(run, 0, count);
    return fg_reference_batch(&run->model, &batch, run->expected, run->error);
}

static fg_status start_device(trial *run, int which) {
    const fg_backend *backend = run->target->backend;
    fg_quantize_rule rule = run->test->count % 2 ? FG_QUANTIZE_ROUND : FG_QUANTIZE_TRUNCATE;
    run->pixels.dtype = which == DEVICE_UINT8 ? FG_DTYPE_UINT8 : FG_DTYPE_FLOAT32;
    run->pixels.quantizer = fg_quantizer_for(rule, run->model.low, run->model.high);
    fg_device_options options = {
        .precision = run->target->precision,
        .kernels = run->target->family,
        .pixels = run->pixels,
        .batch = which == DEVICE_SMALL || which == DEVICE_OBSERVED ? SMALL_BATCH : run->test->count,
        .observer = which == DEVICE_OBSERVED ? &run->observer : NULL,
        .threads = which == DEVICE_MAIN ? 2 : 1,
    };
    fg_batch_limits limits;
    FG_TRY(backend->open(0, &run->devices[which], run->error));
    FG_TRY(backend->plan(run->devices[which], &run->model, &options, &limits, run->error));
    if (limits.largest < options.batch)
        return FG_FAIL(run->error, FG_FAILURE, "the device takes %zu images (expected %zu)", limits.largest,
                       options.batch);
    FG_TRY(backend->reserve(run->devices[which], options.batch, run->error));
    const fg_device *peer = which == DEVICE_PEER ? run->devices[DEVICE_MAIN] : NULL;
    return backend->load(run->devices[which], peer, run->error);
}

/* Leaves the images after the first guard band. */
static fg_status generate(trial *run, int which, fg_batch batch) {
    size_t bytes = batch.count * run->image_size * fg_dtype_bytes(run->pixels.dtype);
    int lane = (int)(batch.first % FG_LANES);
    uint8_t *images = run->guarded + GUARD_BYTES;
    memset(run->guarded, UNWRITTEN, bytes + 2 * (size_t)GUARD_BYTES);
    FG_TRY(run->target->backend->submit(run->devices[which], lane, &batch, images, run->error));
    FG_TRY(run->target->backend->wait(run->devices[which], lane, NULL, run->error));
    for (size_t i = 0; i < GUARD_BYTES; i++)
        if (run->guarded[i] != UNWRITTEN || images[bytes + i] != UNWRITTEN)
            return FG_FAIL(run->error, FG_FAILURE, "byte %zu of a guard band was written", i);
    return FG_OK;
}

static fg_status differs(const trial *run, const char *what, size_t index, double found, double expected) {
    fg_shape shape = fg_model_image(&run->model);
    size_t pixel = index % run->image_size / (size_t)shape.channels;
    return FG_FAIL(run->error, FG_DIFFERENT,
                   "%s: image %zu, row %zu, column %zu, channel %zu is %.9g (expected %.9g)", what,
                   index / run->image_size, pixel / (size_t)shape.width, pixel % (size_t)shape.width,
                   index % (size_t)shape.channels, found, expected);
}

/* Errors are absolute, or relative to the image's largest value where that is above 1. */
static fg_status check_accuracy(trial *run) {
    size_t total = run->test->count * run->image_size;
    FG_TRY(generate(run, DEVICE_MAIN, given_batch(run, 0, run->test->count)));
    memcpy(run->images, run->guarded + GUARD_BYTES, total * sizeof(float));
    size_t worst = 0;
    for (size_t start = 0; start < total; start += run->image_size) {
        double scale = 1;
        for (size_t i = start; i < start + run->image_size; i++)
            scale = fmax(scale, fabs(run->expected[i]));
        for (size_t i = start; i < start + run->image_size; i++) {
            double error = fabs(run->images[i] - run->expected[i]) / scale;
            if (isnan(error) || error > run->result->largest_error) {
                run->result->largest_error = isnan(error) ? INFINITY : error;
                worst = i;
            }
        }
    }
    if (run->result->largest_error > run->target->tolerance)
        return differs(run, "against float64", worst, run->images[worst], run->expected[worst]);
    return FG_OK;
}

/* A backend that falls back to slower kernels when its probe fails would hide a broken fast one. */
static fg_status check_kernels(trial *run) {
    fg_status status = FG_OK;
    char *list = run->result->kernels;
    for (int layer = 0; layer < fg_model_layer_count(&run->model); layer++) {
        fg_kernel_choice choice = {0};
        run->target->backend->explain(run->devices[DEVICE_MAIN], layer, &choice);
        size_t used = strlen(list);
        snprintf(list + used, sizeof run->result->kernels - used, " %s%s%s",
                 layer == 0 && choice.fell_back ? "(fell back) " : "", choice.kernel,
                 strstr(choice.reason, "kept split") ? " (kept split)" : "");
        if (!run->test->path && !has_scaled_map(run) && choice.fell_back)
            status = FG_FAIL(run->error, FG_FAILURE, "layer %d: %s", layer, choice.reason);
    }
    return status;
}

/* Compares the image at `position` of the last batch with the main device's `image`. */
static fg_status check_same(const trial *run, const char *what, size_t position, size_t image) {
    size_t bytes = fg_dtype_bytes(run->pixels.dtype);
    const uint8_t *found = run->guarded + GUARD_BYTES + position * run->image_size * bytes;
    for (size_t i = image * run->image_size; i < (image + 1) * run->image_size; i++, found += bytes) {
        uint8_t level = fg_quantize(run->pixels.quantizer, run->images[i]);
        if (bytes == 1 && *found != level)
            return differs(run, what, i, *found, level);
        if (bytes > 1 && memcmp(found, (const uint8_t *)&run->images[i], sizeof(float)) != 0)
            return differs(run, what, i, *(const float *)found, run->images[i]);
    }
    return FG_OK;
}

static fg_status check_part(trial *run, int which, const char *what, size_t first, size_t count) {
    FG_TRY(generate(run, which, given_batch(run, first, count)));
    for (size_t i = 0; i < count; i++)
        FG_TRY(check_same(run, what, i, first + i));
    return FG_OK;
}

/* Seeded latents are never scaled, so this also shows that scaled ones left their neighbours alone. */
static fg_status check_seeded_peer(trial *run) {
    fg_batch seeded = {.count = run->test->count, .first = FIRST_IMAGE, .seeding = seeding};
    FG_TRY(start_device(run, DEVICE_PEER));
    FG_TRY(generate(run, DEVICE_PEER, seeded));
    for (size_t i = 0; i < run->test->count; i++)
        if (!is_scaled_latent(run, i))
            FG_TRY(check_same(run, "seeded, on a peer", i, i));
    return FG_OK;
}

static fg_status check_batching(trial *run) {
    size_t count = run->test->count;
    size_t few = FG_MIN(count, (size_t)SMALL_BATCH);
    FG_TRY(check_part(run, DEVICE_MAIN, "moved within the batch", count / 3, count - count / 3));
    FG_TRY(start_device(run, DEVICE_SMALL));
    FG_TRY(check_part(run, DEVICE_SMALL, "in a small batch", count - few, few));
    return check_part(run, DEVICE_SMALL, "alone", count / 2, 1);
}

/* Of a value's largest element. One rounding to half precision is up to 4.9e-4, and a step rounds its weights
 * and its result. */
static const double half_step_tolerance = 2e-3;

/* A device's values of one image, and the node that strays furthest from the reference. */
typedef struct {
    const fg_graph *graph;
    size_t position;
    float **found; /* for each value; NULL where a fusion never stores it */
    bool isolates; /* the reference goes on from the device's values, so a step shows only its own error */
    int compared, worst_value;
    size_t worst_index;
    double worst_error;
} node_check;

static void keep_found(void *context, int value, size_t position, const float *values) {
    node_check *check = context;
    size_t bytes = (size_t)check->graph->values[value].size * sizeof *values;
    if (position != check->position)
        return;
    free(check->found[value]);
    if ((check->found[value] = malloc(bytes)))
        memcpy(check->found[value], values, bytes);
}

/* Errors are relative to the value's largest element. */
static void compare_value(void *context, const fg_node *node, double *expected) {
    node_check *check = context;
    const float *found = check->found[node->output];
    size_t size = fg_shape_size(node->out);
    if (!found)
        return;
    double scale = 1e-30;
    for (size_t i = 0; i < size; i++)
        scale = isfinite(expected[i]) ? fmax(scale, fabs(expected[i])) : scale;
    for (size_t i = 0; i < size; i++) {
        double error = found[i] == expected[i] ? 0 : fabs(found[i] - expected[i]) / scale;
        if (!(error <= check->worst_error) && !isinf(check->worst_error)) {
            check->worst_error = isnan(error) ? INFINITY : error;
            check->worst_value = node->output;
            check->worst_index = i;
        }
        if (check->isolates)
            expected[i] = found[i];
    }
    check->compared++;
}

static fg_status compare_nodes(trial *run, const fg_batch *batch, node_check *check, double tolerance) {
    check->worst_error = 0;
    FG_TRY(fg_reference_image(&run->model, batch, check->position, compare_value, check, run->error));
    if (check->compared == 0)
        return FG_FAIL(run->error, FG_FAILURE, "the device showed no value");
    if (check->worst_error <= tolerance)
        return FG_OK;
    const fg_node *node = fg_value_producer(check->graph, check->worst_value);
    size_t pixel = check->worst_index / (size_t)node->out.channels;
    return FG_FAIL(run->error, FG_DIFFERENT,
                   "value %%%d (%s): row %zu, column %zu, channel %zu is off by %.1e of the largest%s",
                   check->worst_value, fg_op_name(node->op), pixel / (size_t)node->out.width,
                   pixel % (size_t)node->out.width, check->worst_index % (size_t)node->out.channels,
                   check->worst_error, check->isolates ? ", from the device's own inputs" : "");
}

static fg_status observe_and_compare(trial *run, node_check *check) {
    fg_batch batch = given_batch(run, 0, check->position + 1);
    run->observer = (fg_observer){keep_found, check};
    FG_TRY(start_device(run, DEVICE_OBSERVED));
    FG_TRY(generate(run, DEVICE_OBSERVED, batch));
    FG_TRY(compare_nodes(run, &batch, check, run->target->tolerance));
    if (run->target->precision != FG_PRECISION_FAST)
        return FG_OK;
    /* Half precision's errors add up to so much that a small wrong term would pass the check above. */
    check->isolates = true;
    fg_status status = compare_nodes(run, &batch, check, half_step_tolerance);
    run->result->largest_step_error = check->worst_error;
    return status;
}

/* A later node could hide an error: a saturated tanh, a ReLU, a crop. */
static fg_status check_each_node(trial *run) {
    const fg_graph *graph = &run->model.networks->graph;
    node_check check = {.graph = graph,
                        .position = FG_MIN(run->test->count, 2) - 1,
                        .found = calloc((size_t)graph->value_count, sizeof *check.found)};
    fg_status status =
        check.found ? observe_and_compare(run, &check) : FG_FAIL(run->error, FG_FAILURE, "out of memory");
    for (int i = 0; check.found && i < graph->value_count; i++)
        free(check.found[i]);
    free(check.found);
    return status;
}

static fg_status check_nan_is_named(trial *run) {
    fg_batch batch = given_batch(run, 0, run->test->count);
    size_t image = batch.count / 2;
    char name[32];
    snprintf(name, sizeof name, "image %zu", (size_t)batch.first + image);
    run->latents[image * (size_t)run->model.latent_size] = NAN;
    fg_status status = generate(run, DEVICE_UINT8, batch);
    if (status == FG_BAD_INPUT && strstr(run->error->message, name))
        return FG_OK;
    fg_error_prefix(run->error, "a NaN gave status %d (expected %d, naming %s)", status, FG_BAD_INPUT, name);
    return FG_FAILURE;
}

static fg_status run_checks(trial *run) {
    FG_TRY(prepare(run));
    FG_TRY(check_each_node(run));
    FG_TRY(start_device(run, DEVICE_MAIN));
    FG_TRY(check_kernels(run));
    FG_TRY(check_accuracy(run));
    FG_TRY(check_seeded_peer(run));
    FG_TRY(check_batching(run));
    FG_TRY(start_device(run, DEVICE_UINT8));
    FG_TRY(check_part(run, DEVICE_UINT8, "as uint8", 0, run->test->count));
    return run->test->twist == TWIST_NAN_LATENT ? check_nan_is_named(run) : FG_OK;
}

fg_status kernel_case_run(const kernel_target *target, const kernel_case *test, kernel_result *result) {
    *result = (kernel_result){0};
    trial run = {.target = target, .test = test, .result = result, .error = &result->failure};
    fg_status status = run_checks(&run);
    for (int i = DEVICE_COUNT; i-- > 0;)
        target->backend->close(run.devices[i]);
    fg_model_free(&run.model);
    free(run.latents);
    free(run.labels);
    free(run.expected);
    free(run.images);
    free(run.guarded);
    return status;
}
