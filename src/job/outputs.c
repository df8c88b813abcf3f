/* Opens a job's outputs, so that whatever is wrong with them shows before the long work. */
#include "base/opened_files.h"
#include "cluster/cluster.h"
#include "facegen.h"
#include "job/job.h"
#include "job/log.h"
#include "job/sample_images.h"
#include "job/signals.h"

#include <inttypes.h>
#include <unistd.h>

/* A launcher passes standard output on, and reports no failure to write it. */
static fg_status check_not_through_launcher(const fg_output_options *options, fg_error *error) {
    for (int i = 0; i < options->names.count && fg_cluster_was_launched() && !options->discard; i++) {
        const char *name = options->names.words[i];
        struct stat named, standard;
        bool is_standard = stat(name, &named) == 0 && S_ISFIFO(named.st_mode) &&
                           fstat(STDOUT_FILENO, &standard) == 0 && fg_is_same_file(&named, &standard);
        if (is_standard || strcmp(name, "-") == 0)
            return FG_FAIL(
                error, FG_BAD_INPUT,
                "-o %s: mpirun and srun can lose standard output without an error, as on a full disk (name a "
                "file, or a FIFO that mkfifo has made and your reader opens)",
                name);
    }
    return FG_OK;
}

fg_status fg_job_check_outputs(fg_job *job, fg_error *error) {
    fg_job_outputs *outputs = &job->outputs;
    fg_output_options *options = &outputs->options;
    *options = job->settings->output;
    options->note = fg_log_note;
    options->warn = fg_log_warning;
    FG_TRY(fg_output_check(options, &outputs->needs, error));
    FG_TRY(check_not_through_launcher(options, error));
    if (fg_cluster_rank() == 0)
        fg_opened_files_begin();
    outputs->pixels.dtype = outputs->needs.dtype;
    if (options->discard) {
        options->names.count = 0;
        options->shard_size = 0;
    }
    return FG_OK;
}

fg_status fg_job_describe_outputs(fg_job *job, uint64_t image_count, fg_error *error) {
    const fg_model *model = &job->model;
    const fg_input_settings *input = &job->settings->input;
    fg_output_options *options = &job->outputs.options;
    options->image = fg_model_image(model);
    options->quantizer = job->outputs.pixels.quantizer =
        fg_quantizer_for(options->quantize, model->low, model->high);
    options->class_count = model->class_count;
    options->model_class_names = model->class_names;
    options->latent_size = model->latent_size;
    options->row_size = model->row_size;
    options->image_count = image_count;
    options->first = input->first;
    options->indices = input->indices;
    options->input_names = job->inputs.names.count ? &job->inputs.names : NULL;
    options->images_per_latent = input->every_class ? (uint64_t)model->class_count : input->interpolate;
    options->threads = job->resources.threads;
    options->gpus = job->resources.gpus;
    if ((options->class_folders || options->class_names) && model->class_count == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: the model takes no labels",
                       options->class_folders ? "--class-folders" : "--class-names");
    if (options->rgb && options->image.channels % 2 == 0)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "--rgb: the model's %d channels include alpha, which would be lost",
                       options->image.channels);
    return FG_OK;
}

static fg_status find_label(void *job, uint64_t position, int32_t *label, fg_error *error) {
    return fg_latents_fill(((const fg_job *)job)->inputs.latents, position, 1, NULL, label, error);
}

static fg_status make_images(void *job, uint64_t position, size_t count, float *values, fg_error *error) {
    return fg_job_sample_images(job, position, count, values, error);
}

static fg_status describe_run(const fg_job *job, fg_output_owner *owner, fg_error *error) {
    static const char *const precisions[] = {"exact", "fast", "fp32"};
    int gpus = job->resources.job_gpus;
    owner->device = gpus == 0 ? "cpu" : gpus == job->resources.job_devices ? "gpu" : "mixed";
    fg_settings_add(&owner->settings, "model", "of %" PRIu64 " bytes, crc32 %08" PRIx32,
                    job->model.source_bytes, job->model.source_crc32);
    fg_settings_add(&owner->settings, "precision", "%s", precisions[job->settings->device.precision]);
    fg_inputs_describe(job, &owner->settings);
    if (!job->model.recipe[0])
        return FG_OK;
    owner->objects[0] = (fg_settings_object){"sampler", job->model.recipe};
    return fg_settings_add_object(&owner->settings, owner->objects[0], error);
}

/* With one label, or every class for each latent, the user knows the labels without being told. */
static void note_dropped_labels(const fg_job *job) {
    const fg_input_settings *input = &job->settings->input;
    const fg_output_options *options = &job->outputs.options;
    if (job->model.class_count == 0 || input->label != FG_NOT_GIVEN || input->every_class)
        return;
    for (int i = 0; i < options->names.count; i++) {
        unsigned traits = job->outputs.needs.traits[i];
        if (traits & FG_FORMAT_HAS_LABELS || (traits & FG_FORMAT_IS_FOLDER && options->class_folders))
            continue;
        fg_log_note("the %s output drops the images' labels (.npz, .tar, .zip and a folder with "
                    "--class-folders keep them)",
                    traits & FG_FORMAT_IS_FOLDER ? "folder" : job->outputs.needs.endings[i]);
        return;
    }
}

fg_status fg_job_open_outputs(fg_job *job, fg_error *error) {
    fg_job_outputs *outputs = &job->outputs;
    const fg_job_settings *settings = job->settings;
    fg_score_options scores = settings->scoring ? *settings->scoring->options : (fg_score_options){0};
    outputs->others[0] = settings->trace;
    outputs->others[1] = scores.save_stats;
    outputs->others[2] = scores.save_features;
    fg_output_owner owner = {.fast_source = job->resources.job_gpus > 0,
                             .others = outputs->others,
                             .other_count = FG_LENGTH(outputs->others),
                             .image_sources = {settings->input.images, scores.reference},
                             .version = facegen_version(),
                             .arithmetic = job->resources.arithmetic.name,
                             .context = job,
                             .image_flops = fg_model_flops(&job->model),
                             .find_label = find_label,
                             .make_images = make_images};
    if (outputs->needs.records_settings)
        FG_TRY(describe_run(job, &owner, error));
    FG_TRY(fg_outputs_open(&outputs->options, &owner, &outputs->files, error));
    fg_signals_defer();
    for (int i = 0; i < outputs->options.names.count; i++)
        if (outputs->needs.traits[i] & FG_FORMAT_IS_FOLDER)
            fg_signals_set_leftovers("unfinished images may be left in hidden folders named "
                                     ".*facegen-partial*, in or beside the output");
    note_dropped_labels(job);
    const fg_atomic_file *saved = fg_outputs_latents(outputs->files);
    return saved ? fg_latents_save(job->inputs.latents, saved, error) : FG_OK;
}
