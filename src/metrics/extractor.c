#include "metrics/extractor.h"

#include "base/threads.h"
#include "metrics/feature_model.h"
#include "runtime/pipeline.h"

enum {
    MAX_BATCH_BYTES = 256 << 20, /* of its images as floats */
    MAX_BATCH = 2048,
};

fg_status fg_extractor_open(fg_extractor *extractor, const fg_extractor_settings *settings, fg_error *error) {
    return fg_engine_open(&settings->devices, NULL, &extractor->engine, error);
}

/* The buffers are those of a job of one fixed length, so they serve any count, and do not grow with it. */
fg_status fg_extractor_load(fg_extractor *extractor, const fg_extractor_settings *settings,
                            fg_network *network, fg_shape image, fg_error *error) {
    FG_TRY(fg_feature_model_make(&extractor->model, network, image, error));
    size_t batch = FG_MIN(FG_CEIL_DIV(MAX_BATCH_BYTES, fg_shape_size(image) * sizeof(float)), MAX_BATCH);
    fg_engine_settings engine = {.device = settings->options,
                                 .image_count = FG_MAX(batch, settings->options.batch) * (FG_LANES + 1) *
                                                (uint64_t)settings->devices.count,
                                 .while_waiting = settings->while_waiting};
    engine.device.pixels = (fg_pixel_format){.dtype = FG_DTYPE_FLOAT32};
    FG_TRY(fg_engine_reserve(extractor->engine, &extractor->model, &engine, error));
    FG_TRY(fg_engine_allocate_buffers(extractor->engine, NULL, error));
    fg_engine_begin_load(extractor->engine);
    FG_TRY(fg_engine_await(extractor->engine, error));
    extractor->image = image;
    return FG_OK;
}

typedef struct {
    const fg_extractor_settings *settings;
    fg_image_set *images;
    uint64_t first;
    size_t output_size;
    fg_feature_set *features;
} extraction;

static fg_status fill(void *context, fg_slot *slot, fg_error *error) {
    const extraction *run = context;
    slot->batch.first = run->first + slot->position;
    slot->batch.latents = slot->rows.latents;
    return fg_image_set_read(run->images, slot->batch.first, slot->batch.count, slot->rows.latents, error);
}

static fg_status deliver(void *context, const fg_slot *slot, bool deferred_release, fg_error *error) {
    (void)deferred_release;
    const extraction *run = context;
    const float *outputs = slot->images;
    for (size_t i = 0; i < slot->batch.count; i++, outputs += run->output_size)
        FG_TRY(fg_feature_set_add(run->features, fg_image_set_position(run->images, slot->batch.first + i),
                                  outputs, error));
    return FG_OK;
}

static fg_status report(void *context, fg_work_done done, fg_error *error) {
    const fg_extractor_settings *settings = ((const extraction *)context)->settings;
    return settings->report ? settings->report(settings->context, done.delivered, error) : FG_OK;
}

fg_status fg_extractor_run(fg_extractor *extractor, const fg_extractor_settings *settings,
                           fg_image_set *images, fg_range range, fg_feature_set *features, fg_error *error) {
    extraction run = {settings, images, range.first, fg_shape_size(fg_model_image(&extractor->model)),
                      features};
    fg_workload work = {
        .context = &run, .count = range.count, .fill = fill, .deliver = deliver, .report = report};
    fg_pipeline_result result;
    FG_TRY(fg_thread_start_team(images->threads, error));
    return fg_pipeline_run(extractor->engine, NULL, &work, &result, error);
}

void fg_extractor_close(fg_extractor *extractor) {
    fg_engine_close(extractor->engine);
    fg_model_free(&extractor->model);
    extractor->engine = NULL;
    extractor->image = (fg_shape){0};
}
