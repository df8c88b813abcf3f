#include "job/scored_run.h"

#include "base/allocate.h"
#include "base/opened_files.h"
#include "cluster/cluster.h"
#include "job/log.h"
#include "metrics/feature_model.h"
#include "output/config.h"

#include <inttypes.h>

static bool is_root(void) {
    return fg_cluster_rank() == 0;
}

/* Arrays come first, since they are quickest to read. The folders of classes, and the names of input
 * pictures, can lose the images' order. */
static int find_exact_output(const fg_score_options *options, const fg_job_settings *settings,
                             const fg_output_needs *needs) {
    const fg_output_options *output = &settings->output;
    int found = -1;
    for (int i = 0; i < output->names.count; i++) {
        unsigned traits = needs->traits[i];
        if (traits & FG_FORMAT_IS_ARRAY && strcmp(needs->endings[i], ".raw") != 0)
            return i;
        bool loses_order =
            options->save_features &&
            (settings->input.images || (traits & FG_FORMAT_IS_FOLDER && output->class_folders));
        if (traits & FG_FORMAT_HAS_FILES && output->encoding.kind != FG_ENCODING_JPEG && !loses_order)
            found = i;
    }
    return found;
}

static fg_status check_settings(fg_scored_run *run, const fg_score_options *options,
                                const fg_job_settings *settings, fg_error *error) {
    const fg_output_options *output = &settings->output;
    fg_output_needs needs;
    FG_TRY(fg_output_check(output, &needs, error));
    run->exact_output = find_exact_output(options, settings, &needs);
    if (output->resume && run->exact_output < 0)
        return FG_FAIL(
            error, FG_BAD_INPUT,
            "--resume with --features reads the finished shards back, so it needs an .npy, an .npz, "
            "or PNGs in a .tar, a .zip or a folder%s",
            options->save_features ? " without --class-folders or --images" : "");
    if (options->save_features && (settings->input.indices || settings->input.every_class))
        return FG_FAIL(
            error, FG_BAD_INPUT,
            "--save-features cannot be used with --indices, --seeds or --every-class (write the images, "
            "and give them to facegen score)");
    if (output->encoding.kind == FG_ENCODING_JPEG)
        fg_log_note("the scores are those of the images before they become JPEGs");
    return FG_OK;
}

static fg_status open_inputs(void *context, fg_job *job, fg_error *error) {
    fg_scored_run *run = context;
    fg_scorer *scorer = &run->scoring.scorer;
    fg_scoring_set_devices(&run->scoring, &job->settings->device, &job->resources);
    if (scorer->options.reference)
        FG_TRY(fg_scorer_add_path(scorer, FG_REFERENCE, scorer->options.reference, error));
    scorer->sets[FG_SAMPLES].count = job->outputs.options.image_count;
    run->first_index = fg_latents_index_at(job->inputs.latents, 0).first;
    fg_shape image = fg_model_image(&job->model);
    image.channels = FG_RGB;
    return fg_scorer_read_network(scorer, image, &run->network, error);
}

static fg_status extend_model(void *context, fg_job *job, fg_error *error) {
    fg_scored_run *run = context;
    return fg_feature_model_append(&job->model, &run->network, job->outputs.pixels.quantizer, error);
}

/* Rank 0 has listed it already. */
static fg_status list_reference(void *context, fg_side side, fg_error *error) {
    fg_scorer *scorer = context;
    return is_root() ? FG_OK : fg_scorer_add_path(scorer, side, scorer->options.reference, error);
}

static fg_status add_finished_shards(const fg_scored_run *run, const fg_target *target, fg_image_set *images,
                                     fg_error *error) {
    const fg_shard_plan *plan = &run->job->plan;
    for (uint64_t shard = 0; shard < fg_shard_plan_total_shards(plan); shard++) {
        if (!run->is_finished[shard])
            continue;
        char path[PATH_MAX];
        fg_target_path(target, shard, path);
        FG_TRY(fg_image_set_add(images, path, error));
        fg_image_part *part = &images->parts[images->part_count - 1];
        fg_range positions = fg_shard_plan_range(plan, shard);
        part->position = positions.first;
        if (part->count != positions.count)
            return FG_FAIL(error, FG_BAD_INPUT, "%s: holds %" PRIu64 " images (expected %" PRIu64 ")", path,
                           part->count, positions.count);
    }
    return fg_image_set_measure(images, error);
}

static fg_status list_finished_shards(void *context, fg_side side, fg_error *error) {
    fg_scored_run *run = context;
    const fg_job *job = run->job;
    fg_image_set *images = &run->scoring.scorer.sets[side].images;
    *images = (fg_image_set){.threads = job->resources.threads, .quantizer = &job->outputs.pixels.quantizer};
    fg_output_config *config;
    FG_TRY(FG_ALLOCATE(config, 1, "the outputs", error));
    fg_status status = fg_output_config_make(&job->outputs.options, config, error);
    if (status == FG_OK)
        status = add_finished_shards(run, &config->targets[run->exact_output], images, error);
    fg_output_config_free(config);
    free(config);
    return status;
}

static fg_status find_finished_shards(fg_scored_run *run, int *parts, fg_error *error) {
    const fg_shard_plan *plan = &run->job->plan;
    uint64_t total = fg_shard_plan_total_shards(plan);
    FG_TRY(fg_cluster_agree(FG_ALLOCATE(run->is_finished, total, "the list of shards", error), error));
    memset(run->is_finished, true, total);
    for (size_t i = 0; is_root() && i < plan->shard_count; i++)
        run->is_finished[plan->shards[i]] = false;
    fg_cluster_broadcast(run->is_finished, total);
    return fg_scoring_list(&run->scoring, FG_SAMPLES, list_finished_shards, run, parts, error);
}

/* The reference comes before the images, so that whatever is wrong with it shows before they are made. */
static fg_status begin(void *context, fg_job *job, fg_error *error) {
    fg_scored_run *run = context;
    fg_scoring *scoring = &run->scoring;
    fg_scorer *scorer = &scoring->scorer;
    int parts[FG_SIDES] = {1, 1};
    run->job = job;
    fg_cluster_broadcast(&run->first_index, sizeof run->first_index);
    fg_cluster_broadcast(scorer->sizes, sizeof scorer->sizes);
    fg_cluster_broadcast(&scorer->network, sizeof scorer->network);
    fg_scoring_set_devices(scoring, &job->settings->device, &job->resources);
    if (scorer->options.reference)
        FG_TRY(fg_scoring_list(scoring, FG_REFERENCE, list_reference, scorer, &parts[FG_REFERENCE], error));
    if (job->image_count < job->plan.image_count)
        FG_TRY(find_finished_shards(run, &parts[FG_SAMPLES], error));
    FG_TRY(fg_scoring_check(scoring, error));
    FG_TRY(fg_scoring_extract(scoring, FG_REFERENCE, parts[FG_REFERENCE], error));
    if (parts[FG_REFERENCE] > 1)
        fg_scoring_reduce(scoring, FG_REFERENCE);
    FG_TRY(fg_scoring_extract(scoring, FG_SAMPLES, parts[FG_SAMPLES], error));
    fg_extractor_close(&scorer->extractor);
    return fg_cluster_agree(fg_feature_set_start(&scorer->sets[FG_SAMPLES].features, scorer->sizes, error),
                            error);
}

static fg_status take_features(void *context, const fg_batch *batch, const float *features, fg_error *error) {
    fg_scored_run *run = context;
    fg_feature_set *set = &run->scoring.scorer.sets[FG_SAMPLES].features;
    size_t size = run->job->model.variable_sizes[run->job->model.features];
    fg_status status = FG_OK;
    pthread_mutex_lock(&run->lock);
    for (size_t i = 0; i < batch->count && status == FG_OK; i++)
        status =
            fg_feature_set_add(set, fg_batch_index(batch, i) - run->first_index, features + i * size, error);
    pthread_mutex_unlock(&run->lock);
    return status;
}

static fg_status finish(void *context, fg_job *job, fg_error *error) {
    (void)job;
    fg_scored_run *run = context;
    fg_scoring_reduce(&run->scoring, FG_SAMPLES);
    return fg_scoring_finish(&run->scoring, error);
}

static void write_json(void *context, fg_json *json) {
    const fg_scored_run *run = context;
    fg_json_begin_object(json, "scores");
    fg_scorer_write_json(&run->scoring.scorer, json);
    fg_json_end_object(json);
}

fg_status fg_scored_run_open(fg_scored_run *run, const fg_score_options *options,
                             const fg_job_settings *settings, fg_error *error) {
    run->hooks =
        (fg_job_scoring){{run, take_features}, options, open_inputs, extend_model, begin, finish, write_json};
    run->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    run->scoring.scorer.sets[FG_SAMPLES].name = "this run";
    FG_TRY(fg_cluster_agree(check_settings(run, options, settings, error), error));
    if (is_root())
        fg_opened_files_begin();
    return fg_scoring_open(&run->scoring, options, options->reference != NULL, error);
}

void fg_scored_run_close(fg_scored_run *run) {
    fg_scorer_close(&run->scoring.scorer);
    fg_network_free(&run->network);
    free(run->is_finished);
}
