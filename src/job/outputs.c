/* Opens a job's outputs, so that whatever is wrong with them shows before the long work. */
#include "facegen.h"
#include "job/job.h"
#include "job/log.h"
#include "job/sample_images.h"
#include "job/signals.h"

#include <inttypes.h>

fg_status fg_job_check_outputs(fg_job *job, fg_error *error) {
    const fg_output_settings *settings = &job->settings->output;
    const fg_input_settings *input = &job->settings->input;
    fg_output_options *options = &job->outputs.options;
    *options = (fg_output_options){.name_count = (size_t)settings->names.count,
                                   .shard_size = settings->shard_size,
                                   .dtype = (fg_dtype)settings->dtype,
                                   .first = input->first,
                                   .indices = input->indices,
                                   .walk_steps = input->interpolate};
    for (size_t i = 0; i < options->name_count; i++)
        options->names[i].path = settings->names.words[i];
    if (job->settings->for_course) {
        options->names[0].ending = ".txt";
        options->names[1].ending = ".bmp";
    }
    job->outputs.pixels.dtype = options->dtype;
    if (options->name_count > 0)
        FG_TRY(fg_output_check(options, &job->outputs.pixels.dtype, error));
    if (settings->discard)
        options->name_count = options->shard_size = 0;
    return FG_OK;
}

fg_status fg_job_describe_outputs(fg_job *job, uint64_t image_count, fg_error *error) {
    (void)error;
    const fg_model *model = &job->model;
    fg_output_options *options = &job->outputs.options;
    options->image = fg_model_image(model);
    options->quantizer =
        fg_quantizer_for((fg_quantize_rule)job->settings->output.quantize, model->low, model->high);
    options->labelled = model->class_count > 0;
    options->image_count = image_count;
    options->threads = job->resources.threads;
    options->gpus = job->resources.gpus;
    job->outputs.pixels.quantizer = options->quantizer;
    return FG_OK;
}

static fg_status make_images(void *job, uint64_t position, size_t count, float *values, fg_error *error) {
    return fg_job_sample_images(job, position, count, values, error);
}

static void describe_run(const fg_job *job, fg_settings *settings) {
    static const char *const precisions[] = {"exact", "fast", "fp32"};
    int gpus = job->resources.job_gpus;
    fg_settings_add(settings, "model", "of %" PRIu64 " bytes, crc32 %08" PRIx32, job->model.source_bytes,
                    job->model.source_crc32);
    fg_settings_add(settings, "precision", "%s", precisions[job->settings->device.precision]);
    fg_settings_add(settings, "device", "%s",
                    gpus == 0                            ? "cpu"
                    : gpus == job->resources.job_devices ? "gpu"
                                                         : "mixed");
    fg_latents_describe(job->inputs.latents, settings);
}

fg_status fg_job_open_outputs(fg_job *job, fg_error *error) {
    const fg_job_settings *settings = job->settings;
    fg_job_outputs *outputs = &job->outputs;
    const char *inputs[] = {job->inputs.model_path, settings->input.latents, settings->input.labels};
    fg_owner_options owner = {.resume = settings->output.resume && !settings->output.discard,
                              .fast_source = job->resources.job_gpus > 0,
                              .latents_path = settings->output.save_latents,
                              .latent_size = job->model.latent_size,
                              .inputs = inputs,
                              .input_count = FG_LENGTH(inputs),
                              .others = &settings->trace,
                              .other_count = 1,
                              .version = facegen_version(),
                              .make_images = make_images,
                              .context = job};
    if (outputs->options.shard_size > 0)
        describe_run(job, &owner.settings);
    FG_TRY(fg_outputs_open(&outputs->options, &owner, &outputs->files, error));
    fg_signals_defer();
    if (fg_outputs_warning(outputs->files))
        fg_log_warning("%s", fg_outputs_warning(outputs->files));
    const fg_atomic_file *saved = fg_outputs_latents(outputs->files);
    return saved ? fg_latents_save(job->inputs.latents, saved, error) : FG_OK;
}
