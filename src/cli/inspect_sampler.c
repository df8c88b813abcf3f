#include "cli/inspect_sampler.h"

#include "import/role.h"
#include "sampler/recipe.h"

enum {
    TIMES_IN_A_LINE = 10,
};

static bool is_named(const fg_model *model, int network, const char *name) {
    return strcmp(model->networks[network].name, name) == 0;
}

static int count_evaluations(const fg_model *model) {
    int count = 0;
    for (int i = 0; i < model->network_count; i++)
        if (is_named(model, i, FG_DENOISER_NAME) || is_named(model, i, FG_GUIDE_NAME))
            count += fg_invocations_of(&model->invocations, i);
    return count;
}

/* The first evaluation of the step after `step`, from `*position` on; NULL after the last. */
static const fg_invocation *next_step(const fg_model *model, int step, int *position) {
    for (; *position < model->invocations.count; ++*position) {
        const fg_invocation *invocation = &model->invocations.at[*position];
        if (invocation->step > step && is_named(model, invocation->network, FG_DENOISER_NAME))
            return invocation;
    }
    return NULL;
}

void fg_print_sampler(const fg_model *model) {
    if (count_evaluations(model) == 0)
        return;
    fg_settings settings = {0};
    fg_recipe_describe(model, &settings);
    puts("Sampling:");
    for (const fg_setting *setting = settings.items; setting < settings.items + settings.count; setting++)
        printf("  %-18s %s\n", setting->name, setting->value);
    printf("  %-18s %d an image", "evaluations", count_evaluations(model));
    const fg_invocation *first;
    for (int step = 0, position = 0; (first = next_step(model, step, &position)); step++) {
        if (step % TIMES_IN_A_LINE == 0)
            printf("\n  %-18s", step == 0 ? "times" : "");
        printf(" %g", (double)first->arguments[FG_TIME_ARGUMENT]);
    }
    printf("\n\n  %-12s %-8s %8s %12s %10s\n", "network", "layers", "runs", "MFLOP a run", "of the work");
    for (int i = 0; i < model->network_count; i++) {
        int runs = fg_invocations_of(&model->invocations, i);
        double flops = fg_network_flops(&model->networks[i]);
        char layers[32];
        snprintf(layers, sizeof layers, "%d-%d", fg_model_first_layer_of(model, i),
                 fg_model_first_layer_of(model, i + 1) - 1);
        printf("  %-12s %-8s %8d %12.1f %10.1f%%\n", model->networks[i].name, layers, runs, flops / 1e6,
               100 * runs * flops / FG_MAX(fg_model_flops(model), 1));
    }
    puts("");
}

void fg_write_sampler(const fg_model *model, fg_json *json) {
    if (count_evaluations(model) == 0)
        return;
    fg_settings settings = {0};
    fg_recipe_describe(model, &settings);
    fg_json_begin_object(json, "sampler");
    fg_json_begin_object(json, "settings");
    for (const fg_setting *setting = settings.items; setting < settings.items + settings.count; setting++)
        fg_json_string(json, setting->name, setting->value);
    fg_json_end_object(json);
    fg_json_integer(json, "evaluations", (uint64_t)count_evaluations(model));
    fg_json_begin_array(json, "times");
    const fg_invocation *first;
    for (int step = 0, position = 0; (first = next_step(model, step, &position)); step++)
        fg_json_number(json, NULL, first->arguments[FG_TIME_ARGUMENT]);
    fg_json_end_array(json);
    fg_json_end_object(json);
}
