/* Opens a job's model, latents and outputs, so that whatever is wrong with them shows before the
 * long work. */
#include "cli/run.h"
#include "cli/signals.h"
#include "facegen.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

fg_status fg_run_check_names(fg_run *run, fg_error *error) {
    const fg_options *options = run->options;
    fg_output_options *output = &run->output_options;
    *output = (fg_output_options){.name_count = (size_t)options->outputs.count,
                                  .shard_size = options->shard_size,
                                  .dtype = (fg_dtype)options->dtype,
                                  .first = options->first,
                                  .indices = options->indices,
                                  .walk_steps = options->interpolate};
    for (size_t i = 0; i < output->name_count; i++)
        output->names[i].path = options->outputs.words[i];
    if (run->for_course) {
        output->names[0].ending = ".txt";
        output->names[1].ending = ".bmp";
    }
    run->dtype = output->dtype;
    if (output->name_count > 0)
        FG_TRY(fg_output_check(output, &run->dtype, error));
    if (options->discard)
        output->name_count = output->shard_size = 0;
    return FG_OK;
}

static fg_status open_latents(fg_run *run, fg_error *error) {
    const fg_options *options = run->options;
    const fg_model *model = &run->facts.model;
    bool chosen = options->distribution != FG_NOT_GIVEN;
    run->latent_options = (fg_latent_options){
        .path = options->latents,
        .first = options->first,
        .count = options->count,
        .indices = options->indices,
        .seeding = {options->seed, chosen ? (fg_distribution)options->distribution : model->distribution,
                    (float)options->truncate},
        .walk_steps = options->interpolate,
        .labels_path = options->labels,
        .has_label = options->label != FG_NOT_GIVEN,
        .label = (uint64_t)FG_MAX(0, options->label),
    };
    return fg_latents_open(&run->latent_options, model, &run->latents, error);
}

static void describe_images(fg_run *run, uint64_t image_count) {
    const fg_model *model = &run->facts.model;
    fg_output_options *output = &run->output_options;
    output->image = fg_model_image(model);
    output->quantizer = fg_setup_device(run->options, model, run->dtype, 0).pixels.quantizer;
    output->labelled = model->class_count > 0;
    output->image_count = image_count;
    output->threads = run->share.threads;
    output->gpus = run->share.gpus;
}

/* Of the model as read, so that it covers an ONNX file's external data and ignores its name. */
static uint32_t checksum_of(const fg_model *model) {
    uint32_t crc = fg_crc32(0, model->parameters, model->parameter_count * sizeof *model->parameters);
    const size_t unpadded_bytes = offsetof(fg_layer, activation) + sizeof(fg_activation);
    for (int i = 0; i < model->layer_count; i++)
        crc = fg_crc32(crc, &model->layers[i], unpadded_bytes);
    return crc;
}

static void describe_run(const fg_run *run, fg_settings *settings) {
    static const char *const precisions[] = {"exact", "fast", "fp32"};
    int gpus = run->share.job_gpus;
    fg_settings_add(settings, "model", "crc32 %08" PRIx32, checksum_of(&run->facts.model));
    fg_settings_add(settings, "precision", "%s", precisions[run->options->precision]);
    fg_settings_add(settings, "device", "%s",
                    gpus == 0                        ? "cpu"
                    : gpus == run->share.job_devices ? "gpu"
                                                     : "mixed");
    fg_latents_describe(run->latents, settings);
}

static fg_status open_outputs(fg_run *run, fg_error *error) {
    const fg_options *options = run->options;
    const char *inputs[] = {run->model_path, options->latents, options->labels};
    fg_owner_options owner = {.resume = options->resume && !options->discard,
                              .fast_source = run->share.job_gpus > 0,
                              .latents_path = options->save_latents,
                              .latent_size = run->facts.model.latent_size,
                              .inputs = inputs,
                              .input_count = FG_LENGTH(inputs),
                              .others = &options->trace,
                              .other_count = 1,
                              .version = facegen_version()};
    if (run->output_options.shard_size > 0)
        describe_run(run, &owner.settings);
    FG_TRY(fg_outputs_open(&run->output_options, &owner, &run->outputs, error));
    fg_signals_defer();
    if (options->trace)
        FG_TRY(fg_atomic_file_open(options->trace, &run->trace_file, error));
    const fg_atomic_file *saved = fg_outputs_latents(run->outputs);
    return saved ? fg_latents_save(run->latents, saved, error) : FG_OK;
}

static void pass_on(const fg_run *run, const char *warning) {
    if (warning)
        fg_say(run->options, "warning", "%s", warning);
}

fg_status fg_run_open_files(fg_run *run, fg_error *error) {
    FG_TRY(fg_setup_model(run->options, run->options->model, &run->facts.model, run->model_path, error));
    FG_TRY(open_latents(run, error));
    pass_on(run, fg_latents_warning(run->latents));
    describe_images(run, fg_latents_count(run->latents));
    FG_TRY(open_outputs(run, error));
    pass_on(run, fg_outputs_warning(run->outputs));
    run->facts.plan = *fg_outputs_plan(run->outputs);
    run->facts.steps = fg_plan_steps(&run->facts.plan);
    return FG_OK;
}

fg_status fg_run_apply_facts(fg_run *run, fg_error *error) {
    fg_model *model = &run->facts.model;
    size_t bytes = model->parameter_count * sizeof *model->parameters;
    run->facts.plan.shards = NULL;
    model->parameters = malloc(FG_MAX(1, bytes));
    if (!model->parameters)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the model's %zu bytes", bytes);
    explicit_bzero(model->parameters, bytes); /* takes the page faults out of the broadcast */
    describe_images(run, run->facts.plan.image_count);
    return run->options->latents || run->options->labels ? FG_OK : open_latents(run, error);
}
