#include "library/request.h"

#include "backend/caller_memory.h"
#include "input/seeded.h"
#include "input/whole.h"
#include "runtime/pipeline.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
    const fg_model *model;
    const facegen_request *request;
    const facegen_input *inputs[FG_MAX_INPUTS]; /* in the model's order */
    fg_seeding seeding;
    size_t image_bytes;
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
    if (!given || !given->values)
        return FG_FAIL(error, FG_BAD_INPUT, "the model's input '%s' has no value", input->name);
    if (given->row_count != 1 && given->row_count != count)
        return FG_FAIL(error, FG_BAD_INPUT, "input '%s': found %zu rows (expected 1 or %zu)", input->name,
                       given->row_count, count);
    for (size_t i = 0; i < given->row_count * (size_t)input->size; i++)
        if (input->integer ? !fg_is_whole(given->values[i], -FG_MAX_WHOLE, FG_MAX_WHOLE)
                           : !isfinite(given->values[i]))
            return FG_FAIL(error, FG_BAD_INPUT, "input '%s': found %g (expected a %s)", input->name,
                           (double)given->values[i],
                           input->integer ? "whole number below 2^24" : "finite number");
    return FG_OK;
}

static fg_status match_inputs(checked_request *call, fg_error *error) {
    const fg_model *model = call->model;
    const facegen_request *request = call->request;
    for (int i = 0; i < request->input_count; i++) {
        const char *name = request->inputs ? request->inputs[i].name : NULL;
        int place = 0;
        while (name && place < model->input_count && strcmp(model->inputs[place].name, name) != 0)
            place++;
        if (!name || place == model->input_count || call->inputs[place])
            return FG_FAIL(error, FG_BAD_INPUT,
                           "input '%s': is not a further input of the model, or is given twice",
                           name ? name : "(NULL)");
        call->inputs[place] = &request->inputs[i];
    }
    for (int i = 0; i < model->input_count; i++)
        FG_TRY(check_input(&model->inputs[i], call->inputs[i], request->count, error));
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
    for (size_t i = 0; i < count * size; i++)
        if (!isfinite(latents[i]))
            return FG_FAIL(error, FG_BAD_INPUT,
                           "latent %" PRIu64 ", value %zu: found %g (expected a finite number)",
                           request->first + position + i / size, i % size, (double)latents[i]);
    return FG_OK;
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

/* Spreads packed latents out to whole rows, from the last one on, and puts the further inputs behind each. */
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

static fg_status fill_slot(void *context, fg_slot *slot, fg_error *error) {
    const checked_request *call = context;
    const facegen_request *request = call->request;
    fg_batch *batch = &slot->batch;
    size_t position = slot->position;
    batch->first = request->first + position;
    batch->seeding = call->seeding;
    batch->labels = request->labels ? request->labels + position : NULL;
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

fg_status fg_request_run(const facegen_engine *engine, const facegen_request *request, fg_error *error) {
    checked_request call = {
        .model = engine->model, .request = request, .image_bytes = fg_engine_image_bytes(engine->engine)};
    FG_TRY(check_source(&call, error));
    if (request->count == 0)
        return FG_OK;
    FG_TRY(check_images(engine, request, error));
    FG_TRY(check_labels(engine->model, request, error));
    FG_TRY(match_inputs(&call, error));
    fg_workload workload = {.context = &call, .count = request->count, .fill = fill_slot};
    fg_pipeline_result result;
    return fg_pipeline_run(engine->engine, NULL, &workload, &result, error);
}

fg_status fg_request_latents(const fg_model *model, const facegen_request *request, float *latents,
                             fg_error *error) {
    checked_request call = {.model = model, .request = request};
    FG_TRY(check_source(&call, error));
    return make_latents(&call, 0, request->count, latents, error);
}
