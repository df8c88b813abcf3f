#include "library/scorer.h"

#include "library/devices.h"
#include "library/progress.h"

#include <omp.h>
#include <stdlib.h>

/* The paths are by fg_side. */
static fg_status copy_options(facegen_scorer *handle, const facegen_score_options *given,
                              fg_score_options *options, const char *paths[FG_SIDES], fg_error *error) {
    const char *from[] = {given->features,      given->metrics, given->save_stats,
                          given->save_features, given->samples, given->reference};
    const char **to[] = {&options->features,      &options->metrics,  &options->save_stats,
                         &options->save_features, &paths[FG_SAMPLES], &paths[FG_REFERENCE]};
    _Static_assert(FG_LENGTH(from) == FG_LENGTH(handle->strings), "a copy of each string");
    for (size_t i = 0; i < FG_LENGTH(from); i++)
        if (from[i] && !(*to[i] = handle->strings[i] = strdup(from[i])))
            return FG_FAIL(error, FG_FAILURE, "out of memory for the scorer");
    return FG_OK;
}

static fg_status report(void *context, uint64_t done, fg_error *error) {
    const facegen_scorer *handle = context;
    facegen_progress now = {(double)done, (double)handle->scorer.sets[handle->side].images.count};
    return fg_library_report(handle->progress, now, handle->stop, error);
}

static fg_status extract(facegen_scorer *handle, fg_side side, fg_error *error) {
    handle->side = side;
    FG_TRY(report(handle, 0, error));
    return fg_scorer_extract(&handle->scorer, side, 0, 1, error);
}

fg_status fg_library_open_scorer(facegen_scorer *handle, const facegen_score_options *options,
                                 fg_error *error) {
    fg_scorer *scorer = &handle->scorer;
    fg_score_options own = {.crop = options->crop};
    const char *paths[FG_SIDES] = {0};
    FG_TRY(copy_options(handle, options, &own, paths, error));
    FG_TRY(fg_scorer_open(scorer, &own, options->reference || options->reference_is_added, error));
    FG_TRY(fg_scorer_find_network(scorer, error));
    fg_extractor_settings *settings = &scorer->settings;
    handle->stop = options->stop;
    handle->progress = options->progress;
    settings->report = report;
    settings->context = handle;
    settings->options =
        (fg_device_options){.precision = (fg_precision)options->precision,
                            .batch = (size_t)options->batch,
                            .threads = options->threads ? options->threads : omp_get_max_threads()};
    FG_TRY(fg_library_find_devices(options->devices, &settings->devices, error));
    FG_TRY(fg_library_choose_kernels(&settings->devices, &handle->arithmetic, &settings->options, error));
    for (fg_side side = 0; side < FG_SIDES; side++)
        if (paths[side])
            FG_TRY(fg_scorer_add_path(scorer, side, paths[side], error));
    FG_TRY(fg_scorer_check(scorer, error));
    FG_TRY(fg_scorer_open_files(scorer, error));
    for (fg_side side = 0; side < FG_SIDES; side++)
        FG_TRY(extract(handle, side, error));
    return FG_OK;
}

fg_status fg_library_add_images(facegen_scorer *handle, fg_side side, const facegen_images *images,
                                fg_error *error) {
    static const char *const names[] = {"the samples", "the reference"};
    fg_scorer *scorer = &handle->scorer;
    fg_scored_set *set = &scorer->sets[side];
    if (set->name && set->name != names[side])
        return FG_FAIL(error, FG_BAD_INPUT, "images cannot be added to %s", set->name);
    if (!scorer->options.features)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "images need features: adm, pytorch-fid, clean-fid, dinov2 or an ONNX file");
    if (!images->pixels || images->pixel_type != FACEGEN_UINT8 || images->channels < 1 ||
        images->channels > FG_MAX_IMAGE_CHANNELS || FG_MIN(images->height, images->width) < 1)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "found no pixels of uint8, with a height, a width and 1 to %d channels",
                       FG_MAX_IMAGE_CHANNELS);
    fg_npy_shape shape = {
        4, {images->count, (uint64_t)images->height, (uint64_t)images->width, (uint64_t)images->channels}};
    set->name = names[side];
    fg_image_set_close(&set->images);
    set->images = (fg_image_set){.crop = scorer->options.crop, .threads = scorer->settings.options.threads};
    FG_TRY(fg_image_set_add_memory(&set->images, images->pixels, shape, error));
    set->images.parts->position = set->count;
    FG_TRY(fg_image_set_measure(&set->images, error));
    FG_TRY(extract(handle, side, error));
    set->count += images->count;
    return FG_OK;
}

fg_status fg_library_finish_scorer(facegen_scorer *handle, fg_error *error) {
    fg_scorer *scorer = &handle->scorer;
    for (fg_metric metric = 0; metric < FG_METRIC_COUNT; metric++)
        if (scorer->wants[metric] && fg_metrics[metric].needs_reference && !scorer->sets[FG_REFERENCE].name)
            return FG_FAIL(error, FG_BAD_INPUT, "no images were added to the reference");
    if (!scorer->sets[FG_SAMPLES].name)
        return FG_FAIL(error, FG_BAD_INPUT, "no samples were added");
    fg_extractor_close(&scorer->extractor);
    FG_TRY(fg_scorer_finish(scorer, error));
    size_t size = 0;
    fg_json json = {.stream = open_memstream(&handle->result, &size)};
    if (json.stream) {
        fg_json_begin_object(&json, NULL);
        fg_scorer_write_json(scorer, &json);
        fg_json_end_object(&json);
    }
    return json.stream && fclose(json.stream) == 0
               ? FG_OK
               : FG_FAIL(error, FG_FAILURE, "out of memory for the scores");
}

void fg_library_close_scorer(facegen_scorer *handle) {
    fg_scorer_close(&handle->scorer);
    for (size_t i = 0; i < FG_LENGTH(handle->strings); i++)
        free(handle->strings[i]);
    free(handle->result);
}
