#include "sampler/betas.h"

#include "base/allocate.h"

/* Every class has the first three. */
#define COMMON_SCHEDULES "linear|scaled_linear|squaredcos_cap_v2"

typedef enum {
    LINEAR,
    SCALED_LINEAR,
    COSINE,
    SIGMOID,
    LAPLACE,
    EXPONENTIAL,
} beta_schedule;

/* alpha^2 at a time from 0 to 1, for the schedules that are defined by it. */
static double alpha_bar_of(beta_schedule schedule, double t) {
    if (schedule == COSINE) /* Nichol and Dhariwal 2021, equation 17 */
        return pow(cos((t + 0.008) / 1.008 * M_PI / 2), 2);
    if (schedule == EXPONENTIAL)
        return exp(-12 * t);
    double snr = exp(-0.5 * copysign(1, 0.5 - t) * log(1 - 2 * fabs(0.5 - t) + 1e-6));
    return sqrt(snr / (1 + snr));
}

static double beta_at(beta_schedule schedule, double first, double last, int count, int t) {
    if (schedule == LINEAR)
        return fg_linspace(first, last, count, t);
    if (schedule == SCALED_LINEAR)
        return pow(fg_linspace(sqrt(first), sqrt(last), count, t), 2);
    if (schedule == SIGMOID)
        return first + (last - first) / (1 + exp(-fg_linspace(-6, 6, count, t)));
    return fmin(1 - alpha_bar_of(schedule, (t + 1.0) / count) / alpha_bar_of(schedule, (double)t / count),
                0.999);
}

static void read_betas(fg_config *config, fg_solver solver, int count, double *betas) {
    int given = fg_config_numbers(config, "trained_betas", betas, count);
    if (given && given != count)
        fg_config_refuse(config, "'trained_betas' has %d entries (expected the %d of 'num_train_timesteps')",
                         given, count);
    if (given)
        return;
    bool is_heun = solver == FG_SOLVER_HEUN;
    double first = fg_config_number(config, "beta_start", is_heun ? 0.00085 : 0.0001, 0, 1);
    double last = fg_config_number(config, "beta_end", is_heun ? 0.012 : 0.02, 0, 1);
    const char *names = solver == FG_SOLVER_DDPM ? COMMON_SCHEDULES "|sigmoid|laplace"
                        : is_heun                ? COMMON_SCHEDULES "|exp"
                                                 : COMMON_SCHEDULES;
    int position = fg_config_choice(config, "beta_schedule", names, NULL);
    beta_schedule schedule = is_heun && position > COSINE ? EXPONENTIAL : (beta_schedule)position;
    for (int t = 0; t < count; t++)
        betas[t] = beta_at(schedule, first, last, count, t);
}

/* Lin et al. 2024, algorithm 1. The solvers that divide by alpha keep a trace of the signal. */
static void rescale_to_zero_snr(fg_noise_table *table, fg_solver solver) {
    double first = sqrt(table->alpha_bar[0]), last = sqrt(table->alpha_bar[table->count - 1]);
    for (int t = 0; t < table->count; t++)
        table->alpha_bar[t] = pow((sqrt(table->alpha_bar[t]) - last) * first / (first - last), 2);
    if (solver != FG_SOLVER_DDPM && solver != FG_SOLVER_DDIM)
        table->alpha_bar[table->count - 1] = 0x1p-24;
}

fg_noise_table fg_betas_read(fg_config *config, fg_solver solver) {
    fg_noise_table table = {
        .count = fg_config_integer(config, "num_train_timesteps", 1000, 2, FG_MAX_TRAINING_STEPS)};
    if (config->status != FG_OK ||
        (config->status = FG_ALLOCATE(table.alpha_bar, table.count, "the betas", config->error)) != FG_OK)
        return table;
    read_betas(config, solver, table.count, table.alpha_bar);
    double product = 1;
    for (int t = 0; t < table.count; t++) {
        float beta =
            (float)table.alpha_bar[t]; /* diffusers rounds to float32 at each of these three points */
        product *= 1 - beta;
        table.alpha_bar[t] = (float)product;
        if (!(beta >= 0 && beta <= 1))
            fg_config_refuse(config, "beta %d is %g (expected 0 to 1)", t, (double)beta);
    }
    if (solver != FG_SOLVER_HEUN && fg_config_flag(config, "rescale_betas_zero_snr", false))
        rescale_to_zero_snr(&table, solver);
    return table;
}
