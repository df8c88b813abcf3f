/* The short list that a GPU probes: it spans the job's times, with guidance, for every solver and preset. */
#include "check.h"
#include "sampler/trajectory.h"

enum {
    PRESET_COUNT = 5,
    MAX_EVALUATIONS = 12, /* six steps with guidance */
};

/* The time of the denoiser's first or last evaluation. */
static float end_time(const fg_invocation_list *list, int denoiser, bool last) {
    float time = NAN;
    for (int i = 0; i < list->count; i++)
        if (list->at[i].network == denoiser && (last || isnan(time)))
            time = list->at[i].arguments[FG_TIME_ARGUMENT];
    return time;
}

static void check_lists(const fg_preset *preset, fg_solver solver, int step_count) {
    static fg_model model;
    static const fg_latent_scaling doubling = {.scale = {1, {0.5}}};
    const fg_shape state = {2, 2, 3};
    fg_step steps[50];
    fg_sampling sampling = {.solver = solver,
                            .step_count = step_count,
                            .steps = steps,
                            .start_scale = 1,
                            .first_order_from = step_count,
                            .guidance = 2,
                            .guidance_channels = 3};
    fg_error error;
    int denoiser = 0;
    model = (fg_model){.class_count = 2, .latent_size = 12, .row_size = 12};
    CHECK(preset->schedule(&sampling, NULL, &error) == FG_OK, "%s", error.message);
    sampling.variance = FG_VARIANCE_SMALL;
    sampling.guidance_interval[0] = sampling.guidance_interval[1] = steps[step_count / 2].from.time;
    CHECK(fg_add_scaling_network(&model, state, &doubling, &denoiser, &error) == FG_OK, "%s", error.message);
    CHECK(fg_add_trajectory(&model, &sampling, (fg_sampler_shapes){state, state}, denoiser, -1, &error) ==
              FG_OK,
          "%s", error.message);
    model.invocations.at[model.invocations.count - 1].output = 0;
    model.calibration.at[model.calibration.count - 1].output = 0;
    CHECK(fg_model_verify(&model, &error) == FG_OK, "%s", error.message);
    CHECK(fg_invocations_of(&model.calibration, denoiser) <= MAX_EVALUATIONS, "solver %d", solver);
    for (int last = 0; last <= 1; last++)
        CHECK(end_time(&model.calibration, denoiser, last) == end_time(&model.invocations, denoiser, last),
              "solver %d with %d steps", solver, step_count);
    fg_model_free(&model);
}

int main(void) {
    static const int step_counts[] = {1, 2, 7, 50};
    for (int preset = 0; preset < PRESET_COUNT; preset++)
        for (fg_solver solver = 0; solver < FG_SOLVER_NOT_CHOSEN; solver++)
            for (size_t i = 0; i < FG_LENGTH(step_counts); i++)
                check_lists(&fg_presets[preset], solver, step_counts[i]);
    return 0;
}
