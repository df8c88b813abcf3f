#include "library/request.h"

#include "backend/caller_memory.h"
#include "base/allocate.h"
#include "input/named_inputs.h"
#include "input/seeded.h"
#include "library/progress.h"
#include "runtime/pipeline.h"
#include "runtime/range_check.h"
#include "sampler/latent_checks.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const char how_to_state_range[] = "value_range in Python, or facegen_model_set_range";

typedef struct {
    const fg_model *model;
    const facegen_request *request;
    const facegen_input *inputs[FG_MAX_INPUTS]; /* in the model's order */
    fg_seeding seeding;
    size_t image_bytes;
    bool draws_labels;
    uint64_t earlier_invocations; /* that the devices had finished before this call */
} checked_request;

static fg_status check_source(checked_request *call, fg_error *error) {
    const facegen_request *request = call->request;
    if (request->latents && request->seeds)
        return FG_FAIL(error, FG_BAD_INPUT, "both latents and seeds were given");
    if (request->first > FG_MAX_INDEX || request->count > FG_MAX_INDEX - request->first)
        return FG_FAIL(error, FG_BAD_INPUT, "first: found %" PRIu64 " (expected indices below 2^63)",
                       request->first);
    if (request->distribution < FACEGEN_MODELS_OWN || request->distribution > FACEGEN_TRUNCATED)
        return FG_FAIL(error, FG_BAD_INPUT, "distribution: found %d (expected -1 to 2)",
                       request->distribution);
    if (!isfinite(request->truncate) || request->truncate < 0)
        return FG_FAIL(error, FG_BAD_INPUT, "truncate: found %g (expected a number, 0 or more)",
                       (double)request->truncate);
    call->seeding = fg_model_seeding(call->model, request->seed);
    call->seeding.scale = request->truncate;
    if (request->distribution != FACEGEN_MODELS_OWN)
        call->seeding.distribution = (fg_distribution)request->distribution;
    return FG_OK;
}

static fg_status check_labels(const fg_model *model, const facegen_request *request, fg_error *error) {
    if (request->labels && model->class_count == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "labels were given, but the model takes none");
    for (size_t i = 0; request->labels && i < request->count; i++)
        if (request->labels[i] < 0 || request->labels[i] >= model->class_count)
            return FG_FAIL(error, FG_BAD_INPUT, "label %zu: found %" PRId32 " (expected 0 to %d)", i,
                           request->labels[i], model->class_count - 1);
    return FG_OK;
}

static fg_status check_input(const fg_model_input *input, const facegen_input *given, size_t count,
                             fg_error *error) {
    size_t bad;
    if (!given->values)
        return FG_FAIL(error, FG_BAD_INPUT, "input '%s': its values are NULL", input->name);
    if (given->row_count != 1 && given->row_count != count)
        return FG_FAIL(error, FG_BAD_INPUT, "input '%s': found %zu rows (expected 1 or %zu)", input->name,
                       given->row_count, count);
    fg_status status =
        fg_check_input_values(input, given->values, given->row_count * (size_t)input->size, &bad, error);
    if (status != FG_OK)
        fg_error_prefix(error, "row %zu", bad / (size_t)input->size);
    return status;
}

static fg_status match_inputs(checked_request *call, fg_error *error) {
    const facegen_request *request = call->request;
    const char *names[FG_MAX_INPUTS];
    int positions[FG_MAX_INPUTS];
    if (request->input_count < 0 || request->input_count > FG_MAX_INPUTS)
        return FG_FAIL(error, FG_BAD_INPUT, "input_count: found %d (expected 0 to %d)", request->input_count,
                       FG_MAX_INPUTS);
    for (int i = 0; i < request->input_count; i++) {
        names[i] = request->inputs ? request->inputs[i].name : NULL;
        if (!names[i])
            return FG_FAIL(error, FG_BAD_INPUT, "an input's name is NULL");
    }
    FG_TRY(fg_match_inputs(call->model, names, request->input_count, "among the inputs", positions, error));
    for (int i = 0; i < call->model->input_count; i++) {
        call->inputs[i] = &request->inputs[positions[i]];
        FG_TRY(check_input(&call->model->inputs[i], call->inputs[i], request->count, error));
    }
    return FG_OK;
}

static fg_status check_images(const facegen_engine *engine, const facegen_request *request, fg_error *error) {
    size_t image_bytes = fg_engine_image_bytes(engine->engine);
    if (!request->images)
        return FG_FAIL(error, FG_BAD_INPUT, "images is NULL");
    if (request->count > request->images_bytes / image_bytes)
        return FG_FAIL(error, FG_BAD_INPUT, "images: found %zu bytes (expected %zu images of %zu bytes)",
                       request->images_bytes, request->count, image_bytes);
    if ((uintptr_t)request->images % fg_dtype_bytes(engine->dtype) != 0)
        return FG_FAIL(error, FG_BAD_INPUT, "images: the address is not aligned for float32");
    if (!request->images_on_gpu)
        return FG_OK;
    if (engine->uses_cpu)
        return FG_FAIL(error, FG_BAD_INPUT, "images: GPU memory needs an engine that runs on GPUs only");
    /* The caller's stream may still be reading or writing what was there. */
    return fg_caller_memory_fetch(NULL, request->images, 0, request->stream, error);
}

static fg_status copy_latents(const checked_request *call, size_t position, size_t count, float *latents,
                              fg_error *error) {
    const facegen_request *request = call->request;
    size_t size = (size_t)call->model->latent_size;
    const float *given = request->latents + position * size;
    if (request->latents_on_gpu)
        FG_TRY(fg_caller_memory_fetch(latents, given, count * size * sizeof *given, request->stream, error));
    else
        memcpy(latents, given, count * size * sizeof *given);
    fg_model_input input = fg_latent_input(call->model);
    size_t bad;
    fg_status status = fg_check_input_values(&input, latents, count * size, &bad, error);
    if (status != FG_OK)
        fg_error_prefix(error, "latent %" PRIu64 ", value %zu", request->first + position + bad / size,
                        bad % size);
    return status;
}

static fg_status make_latents(const checked_request *call, size_t position, size_t count, float *latents,
                              fg_error *error) {
    const facegen_request *request = call->request;
    size_t size = (size_t)call->model->latent_size;
    if (request->latents)
        FG_TRY(copy_latents(call, position, count, latents, error));
    for (size_t i = 0; request->seeds && i < count; i++)
        fg_numpy_latent(request->seeds[position + i], size, latents + i * size);
    if (request->latents || request->seeds)
        fg_scale_latents(latents, count * size, request->truncate);
    else
        fg_seeded_latents(call->seeding, request->first + position, count, size, latents);
    return FG_OK;
}

/* Spreads packed latents out to whole rows, from the last one on, and puts the named inputs behind each. */
static void add_inputs(const checked_request *call, size_t position, size_t count, float *rows) {
    const fg_model *model = call->model;
    size_t size = (size_t)model->latent_size;
    for (size_t image = count; model->input_count && image-- > 0;) {
        float *row =
            memmove(rows + image * (size_t)model->row_size, rows + image * size, size * sizeof *rows);
        for (int i = 0; i < model->input_count; i++) {
            const facegen_input *given = call->inputs[i];
            size_t width = (size_t)model->inputs[i].size;
            memcpy(row + model->inputs[i].offset,
                   given->values + (position + image) % given->row_count * width, width * sizeof *row);
        }
    }
}

static void make_labels(const checked_request *call, size_t position, size_t count, int32_t *labels) {
    const facegen_request *request = call->request;
    for (size_t i = position; i < position + count; i++) {
        uint64_t index = request->seeds ? request->seeds[i] : request->first + i;
        *labels++ = request->labels ? request->labels[i]
                                    : fg_default_label(call->draws_labels, request->seed, index,
                                                       call->model->class_count);
    }
}

static fg_status fill_slot(void *context, fg_slot *slot, fg_error *error) {
    const checked_request *call = context;
    const facegen_request *request = call->request;
    fg_batch *batch = &slot->batch;
    size_t position = slot->position;
    batch->first = request->first + position;
    batch->seeding = call->seeding;
    batch->labels = request->labels ? request->labels + position : NULL;
    if (call->draws_labels) {
        make_labels(call, position, batch->count, slot->rows.labels);
        batch->labels = slot->rows.labels;
    }
    slot->images = (char *)request->images + position * call->image_bytes;
    for (size_t i = 0; request->seeds && i < batch->count; i++)
        slot->rows.indices[i] = request->seeds[position + i];
    batch->indices = request->seeds ? slot->rows.indices : NULL;
    if (!request->latents && !request->seeds && !call->model->input_count)
        return FG_OK; /* the device makes the latents */
    batch->latents = slot->rows.latents;
    FG_TRY(make_latents(call, position, batch->count, slot->rows.latents, error));
    add_inputs(call, position, batch->count, slot->rows.latents);
    return FG_OK;
}

/* The caller's latents and named inputs are taken evenly from the request. Seeded latents are always the
 * same ones, as in the program. */
static fg_status fill_sample(const checked_request *call, size_t count, float *rows, fg_error *error) {
    fg_seeding fixed = {0, call->seeding.distribution, 1};
    for (size_t i = 0; i < count; i++) {
        float *row = rows + i * (size_t)call->model->row_size;
        size_t position = fg_sample_position(i, count, call->request->count);
        if (call->request->latents)
            FG_TRY(make_latents(call, position, 1, row, error));
        else
            fg_seeded_latents(fixed, i, 1, (size_t)call->model->latent_size, row);
        add_inputs(call, position, 1, row);
    }
    return FG_OK;
}

static fg_status check_range(facegen_engine *engine, const checked_request *call, fg_error *error) {
    const fg_model *model = engine->model;
    const facegen_request *request = call->request;
    if (engine->dtype != FG_DTYPE_UINT8)
        return FG_OK;
    if (engine->low != model->low || engine->high != model->high)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "the model's range was set after the engine was opened (open another)");
    FG_TRY(fg_check_samples_are_images(model, how_to_state_range, error));
    size_t count = fg_range_sample_count(model);
    if (count == 0 || engine->range_is_checked)
        return FG_OK;
    count = request->latents ? FG_MIN(count, request->count) : count;
    float *rows;
    FG_TRY(FG_ALLOCATE(rows, count * (size_t)model->row_size, "sample latents", error));
    fg_range_sample sample = {rows,
                              count,
                              request->latents != NULL,
                              fg_engine_device(engine->engine, 0),
                              engine->threads,
                              how_to_state_range};
    fg_status status = fill_sample(call, count, rows, error);
    if (status == FG_OK)
        status = fg_check_range(model, &sample, error);
    free(rows);
    engine->range_is_checked = status == FG_OK;
    return status;
}

static fg_status check_scale(facegen_engine *engine, const checked_request *call, fg_error *error) {
    if (engine->source->scaling_factor == 0 || engine->scale_is_checked)
        return FG_OK;
    size_t count = FG_MIN(call->request->count, FG_PROBE_ROWS);
    float *rows;
    FG_TRY(FG_ALLOCATE(rows, count * (size_t)call->model->row_size, "sample latents", error));
    fg_status status = fill_sample(call, count, rows, error);
    if (status == FG_OK)
        status = fg_check_latents_unscaled(call->model, engine->source->scaling_factor, rows, count, error);
    free(rows);
    engine->scale_is_checked = status == FG_OK;
    return status;
}

static fg_status check_request(facegen_engine *engine, const facegen_request *request, checked_request *call,
                               fg_error *error) {
    *call = (checked_request){.model = engine->model,
                              .request = request,
                              .image_bytes = fg_engine_image_bytes(engine->engine),
                              .draws_labels = engine->source->draws_labels};
    FG_TRY(check_source(call, error));
    if (request->count == 0)
        return FG_OK;
    FG_TRY(fg_check_latent_source(engine->model, request->latents != NULL, request->truncate, error));
    FG_TRY(check_images(engine, request, error));
    FG_TRY(check_labels(engine->model, request, error));
    FG_TRY(match_inputs(call, error));
    FG_TRY(check_scale(engine, call, error));
    return check_range(engine, call, error);
}

static fg_status report(void *context, fg_work_done done, fg_error *error) {
    const checked_request *call = context;
    double total = (double)call->request->count;
    double images = (double)(done.invocations - call->earlier_invocations) / call->model->invocations.count;
    facegen_progress now = {fmin(fmax(images, (double)done.delivered), total), total};
    return fg_library_report(call->request->progress, now, call->request->stop, error);
}

fg_status fg_request_check(facegen_engine *engine, const facegen_request *request, fg_error *error) {
    checked_request call;
    return check_request(engine, request, &call, error);
}

fg_status fg_request_run(facegen_engine *engine, const facegen_request *request, fg_error *error) {
    checked_request call;
    FG_TRY(check_request(engine, request, &call, error));
    if (request->count == 0)
        return FG_OK;
    for (int i = 0; i < fg_engine_device_count(engine->engine); i++)
        call.earlier_invocations += fg_engine_queue(engine->engine, i)->progress.invocations;
    fg_workload workload = {.context = &call, .count = request->count, .fill = fill_slot, .report = report};
    fg_pipeline_result result;
    return fg_pipeline_run(engine->engine, NULL, &workload, &result, error);
}

fg_status fg_request_latents(const fg_model *model, const facegen_request *request, float *latents,
                             fg_error *error) {
    checked_request call = {.model = model, .request = request};
    FG_TRY(check_source(&call, error));
    FG_TRY(fg_check_latent_source(model, request->latents != NULL, 1, error));
    return make_latents(&call, 0, request->count, latents, error);
}

fg_status fg_request_labels(const facegen_model *source, const facegen_request *request, int32_t *labels,
                            fg_error *error) {
    checked_request call = {
        .model = &source->model, .request = request, .draws_labels = source->draws_labels};
    if (source->model.class_count == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "the model takes no labels");
    FG_TRY(check_source(&call, error));
    FG_TRY(check_labels(call.model, request, error));
    make_labels(&call, 0, request->count, labels);
    return FG_OK;
}
