#include "base/json.h"
#include "base/json_reader.h"
#include "sampler/assembly.h"

#include <inttypes.h>

enum {
    VALUE_BYTES = sizeof(fg_setting){0}.value,
    MAX_SPELLED_NUMBERS = 4,
};

/* A checksum stands for a long list. */
static void write_numbers(fg_json *json, const char *key, int count, const double *numbers) {
    char text[VALUE_BYTES];
    if (count > MAX_SPELLED_NUMBERS) {
        snprintf(text, sizeof text, "%d numbers, crc32 %08" PRIx32, count,
                 fg_crc32(0, numbers, (size_t)count * sizeof *numbers));
        fg_json_string(json, key, text);
    } else if (count == 1) {
        fg_json_number(json, key, numbers[0]);
    } else if (count > 0) {
        fg_json_begin_array(json, key);
        for (int i = 0; i < count; i++)
            fg_json_number(json, NULL, numbers[i]);
        fg_json_end_array(json);
    }
}

/* One that holds all steps is left out. */
static void write_interval(fg_json *json, const char *key, const double interval[2]) {
    write_numbers(json, key, isfinite(interval[0]) ? 2 : 0, interval);
}

static void write_source(fg_json *json, const char *key, uint64_t bytes, uint32_t crc) {
    char text[VALUE_BYTES];
    snprintf(text, sizeof text, "of %" PRIu64 " bytes, crc32 %08" PRIx32, bytes, crc);
    if (bytes > 0)
        fg_json_string(json, key, text);
}

static void write_solver(fg_json *json, fg_solver solver) {
    const char *name = FG_SOLVER_NAMES;
    for (int i = 0; i < (int)solver; i++)
        name += strcspn(name, "|") + 1;
    char text[VALUE_BYTES];
    snprintf(text, sizeof text, "%.*s", (int)strcspn(name, "|"), name);
    fg_json_string(json, "sampler", text);
}

static void write_sampling(const fg_assembly *assembly, fg_json *json) {
    static const char *const predictions[] = {"epsilon", "sample", "v", "velocity",
                                              "velocity, as time rises"};
    const fg_sampler_options *options = assembly->options;
    const fg_sampling *sampling = &assembly->sampling;
    if (options->preset)
        fg_json_string(json, "preset", options->preset);
    write_solver(json, sampling->solver);
    fg_json_integer(json, "steps", (uint64_t)sampling->step_count);
    write_numbers(json, "timesteps", options->timesteps.count, options->timesteps.at);
    fg_json_string(json, "prediction", predictions[sampling->prediction]);
    if (sampling->solver == FG_SOLVER_DDIM)
        fg_json_number(json, "eta", sampling->eta);
    if (sampling->churn.gamma > 0) {
        fg_json_number(json, "churn", options->churn);
        write_interval(json, "churn-interval", sampling->churn.interval);
        fg_json_number(json, "churn-noise", sampling->churn.noise);
    }
    fg_json_number(json, "guidance", sampling->guidance);
    if (sampling->guidance != 1) {
        write_interval(json, "guidance-interval", sampling->guidance_interval);
        fg_json_integer(json, "guidance-channels", (uint64_t)sampling->guidance_channels);
    }
    write_source(json, "scheduler", assembly->scheduler_source.bytes, assembly->scheduler_source.crc);
    write_source(json, "guide-model", assembly->guide.model.source_bytes, assembly->guide.model.source_crc32);
    write_source(json, "decoder", assembly->decoder.model.source_bytes, assembly->decoder.model.source_crc32);
}

fg_status fg_write_recipe(const fg_assembly *assembly, fg_model *model, fg_error *error) {
    const fg_latent_scaling *scaling = &assembly->scaling;
    bool samples = assembly->sampling.steps != NULL;
    bool random = fg_sampler_draws_labels(assembly->options);
    if (!samples && !random && !scaling->scale.count && !scaling->shift.count)
        return FG_OK;
    fg_json json = {.stream = fmemopen(model->recipe, sizeof model->recipe, "w")};
    if (!json.stream)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the sampler's settings");
    fg_json_begin_object(&json, NULL);
    if (samples)
        write_sampling(assembly, &json);
    if (model->class_count > 0)
        fg_json_string(&json, "label-order", random ? "random" : "balanced");
    write_numbers(&json, "latent-scale", scaling->scale.count, scaling->scale.at);
    write_numbers(&json, "latent-shift", scaling->shift.count, scaling->shift.at);
    fg_json_end_object(&json);
    return fclose(json.stream) == 0
               ? FG_OK
               : FG_FAIL(error, FG_FAILURE, "a fault in facegen: the recipe is too long");
}

static bool add_setting(fg_json_reader *json, const char *key, void *settings) {
    char text[VALUE_BYTES];
    bool is_string = fg_json_peek(json) == '"';
    const uint8_t *start = json->at;
    if (!(is_string ? fg_json_read_string(json, text, sizeof text) : fg_json_skip_value(json)))
        return false;
    if (!is_string)
        snprintf(text, sizeof text, "%.*s", (int)(json->at - start), start);
    fg_settings_add(settings, key, "%s", text);
    return true;
}

void fg_recipe_describe(const fg_model *model, fg_settings *settings) {
    const uint8_t *text = (const uint8_t *)model->recipe;
    fg_json_read_object(&(fg_json_reader){.at = text, .end = text + strlen(model->recipe)}, add_setting,
                        settings);
}
