/* A scheduler's configuration, read as ThatScheduler.from_config reads it: the class of the chosen solver
 * takes the keys that it knows, and has its own defaults for those that are absent. */
#include "sampler/betas.h"

#include <stdlib.h>

/* In the order of the solvers, and then those that only lend their configuration. */
static const char diffusion_classes[] = "DDPMScheduler|DDIMScheduler|EulerDiscreteScheduler|"
                                        "EulerAncestralDiscreteScheduler|HeunDiscreteScheduler|"
                                        "DPMSolverMultistepScheduler|PNDMScheduler|LMSDiscreteScheduler|"
                                        "DPMSolverSinglestepScheduler|KDPM2DiscreteScheduler|"
                                        "KDPM2AncestralDiscreteScheduler|DEISMultistepScheduler|"
                                        "UniPCMultistepScheduler|DPMSolverSDEScheduler|SASolverScheduler";
static const char flow_classes[] = "FlowMatchEulerDiscreteScheduler|FlowMatchHeunDiscreteScheduler";

/* The keys of all those classes, and two that old files have. */
static const char known_keys[] =
    "algorithm_type|base_image_seq_len|base_shift|beta_end|beta_schedule|beta_start|clip_sample|"
    "clip_sample_range|corrector_order|disable_corrector|dynamic_thresholding_ratio|euler_at_final|"
    "final_sigmas_type|flow_shift|interpolation_type|invert_sigmas|lambda_min_clipped|lower_order_final|"
    "max_image_seq_len|max_shift|noise_sampler_seed|num_train_timesteps|original_inference_steps|"
    "predict_x0|prediction_type|predictor_order|rescale_betas_zero_snr|rho|sample_max_value|"
    "set_alpha_to_one|shift|shift_terminal|sigma_data|sigma_max|sigma_min|sigma_schedule|skip_prk_steps|"
    "solver_order|solver_p|solver_type|steps_offset|stochastic_sampling|tau_func|thresholding|"
    "time_shift_type|timestep_scaling|timestep_spacing|timestep_type|trained_betas|use_beta_sigmas|"
    "use_dynamic_shifting|use_exponential_sigmas|use_flow_sigmas|use_karras_sigmas|use_lu_lambdas|"
    "variance_type|tensor_format|predict_epsilon";

static const fg_level clean = {0, 1, 0};

typedef enum {
    LINSPACE,
    LEADING,
    TRAILING,
} spacing;

/* How sigmas replace those of the spaced times. */
typedef enum {
    KEEPS_SIGMAS,
    KARRAS,
    EXPONENTIAL,
    LU_LAMBDAS, /* the exponential sigmas, with other rounding of the times */
    FLOW_SIGMAS,
} respacing;

typedef struct {
    fg_config config;
    fg_sampling *sampling;
    const double *times;
    fg_noise_table table;
} scheduler;

static bool has_failed(const scheduler *reader) {
    return reader->config.status != FG_OK;
}

static spacing read_spacing(fg_config *config, const char *otherwise) {
    return (spacing)fg_config_choice(config, "timestep_spacing", "linspace|leading|trailing", otherwise);
}

/* Time i of NumPy's arange(last, 0, -stride), rounded, less 1. */
static double trailing_time(int last, double stride, int i) {
    return rint(last + i * ((last - stride) - last)) - 1;
}

static void set_levels(scheduler *reader, bool whole) {
    for (int i = 0; reader->times && i < reader->sampling->step_count; i++)
        reader->sampling->steps[i].from.time = reader->times[i];
    fg_error cause;
    if (!has_failed(reader) && fg_table_levels(&reader->table, whole, reader->sampling, &cause) != FG_OK)
        fg_config_refuse(&reader->config, "%s", cause.message);
}

static void space_times(scheduler *reader, spacing kind, bool whole) {
    int count = reader->sampling->step_count, total = reader->table.count, stride = total / count;
    int offset = fg_config_integer(&reader->config, "steps_offset", 0, 0, total);
    for (int i = 0; i < count; i++) {
        double even = fg_linspace(0, total - 1, count, count - 1 - i);
        reader->sampling->steps[i].from.time = kind == LEADING ? (count - 1 - i) * stride + offset
                                               : kind == TRAILING
                                                   ? trailing_time(total, (double)total / count, i)
                                               : whole ? rint(even)
                                                       : (float)even;
    }
    set_levels(reader, whole);
}

static respacing read_respacing(scheduler *reader, respacing last_known) {
    static const char *const keys[] = {
        [KARRAS] = "use_karras_sigmas", "use_exponential_sigmas", "use_lu_lambdas", "use_flow_sigmas"};
    respacing found = KEEPS_SIGMAS;
    fg_config_forbid(&reader->config, "use_beta_sigmas");
    for (respacing kind = KARRAS; kind <= last_known; kind++) {
        if (!fg_config_flag(&reader->config, keys[kind], false))
            continue;
        if (found != KEEPS_SIGMAS || reader->times)
            fg_config_refuse(&reader->config, "'%s' cannot be used with %s", keys[kind],
                             reader->times ? "--timesteps" : keys[found]);
        found = kind;
    }
    return found;
}

static double respaced_sigma(scheduler *reader, respacing kind, double largest, double smallest, int i) {
    int count = reader->sampling->step_count;
    if (kind != LU_LAMBDAS) {
        largest = fg_config_number(&reader->config, "sigma_max", largest, 1e-9, 1e9);
        smallest = fg_config_number(&reader->config, "sigma_min", smallest, 1e-9, largest);
    }
    return kind == KARRAS ? fg_karras_sigma(largest, smallest, count, i)
                          : exp(fg_linspace(log(largest), log(smallest), count, i));
}

static void respace(scheduler *reader, respacing kind, fg_level first, fg_level last) {
    for (int i = 0; i < reader->sampling->step_count; i++) {
        double ratio = respaced_sigma(reader, kind, fg_level_ratio(first), fg_level_ratio(last), i);
        reader->sampling->steps[i].from = fg_level_of_ratio(fg_table_time(&reader->table, ratio), ratio);
    }
}

static fg_sample_limit read_limit(fg_config *config, bool may_threshold, bool may_clip,
                                  bool clips_by_default) {
    if (may_threshold && fg_config_flag(config, "thresholding", false)) {
        double bound = fg_config_number(config, "sample_max_value", 1, 1, 1e9);
        return (fg_sample_limit){bound, bound > 1,
                                 fg_config_number(config, "dynamic_thresholding_ratio", 0.995, 0, 1)};
    }
    bool clips = may_clip && fg_config_flag(config, "clip_sample", clips_by_default);
    return (fg_sample_limit){.bound =
                                 clips ? fg_config_number(config, "clip_sample_range", 1, 1e-9, 1e9) : 0};
}

static bool ends_with_noise(fg_config *config) {
    return fg_config_choice(config, "final_sigmas_type", "zero|sigma_min", NULL);
}

static void read_ddpm(scheduler *reader) {
    static const fg_variance variances[] = {FG_VARIANCE_SMALL, FG_VARIANCE_SMALL, FG_VARIANCE_LARGE,
                                            FG_VARIANCE_LEARNED, FG_VARIANCE_LEARNED_RANGE};
    fg_sampling *sampling = reader->sampling;
    space_times(reader, read_spacing(&reader->config, "leading"), true);
    fg_join_steps(sampling, clean);
    sampling->limit = read_limit(&reader->config, true, true, true);
    sampling->variance =
        variances[fg_config_choice(&reader->config, "variance_type",
                                   "fixed_small|fixed_small_log|fixed_large|learned|learned_range", NULL)];
    sampling->last_step_adds_noise = sampling->steps[sampling->step_count - 1].from.time > 0;
}

/* diffusers' DDIM steps back by a fixed stride, which need not lead to the next time. */
static void read_ddim(scheduler *reader) {
    fg_sampling *sampling = reader->sampling;
    fg_level end =
        fg_config_flag(&reader->config, "set_alpha_to_one", true) ? clean : fg_table_level(&reader->table, 0);
    space_times(reader, read_spacing(&reader->config, "leading"), true);
    fg_join_steps(sampling, end);
    int stride = reader->table.count / sampling->step_count;
    for (fg_step *step = sampling->steps;
         !reader->times && !has_failed(reader) && step < sampling->steps + sampling->step_count; step++)
        step->to = step->from.time >= stride ? fg_table_level(&reader->table, step->from.time - stride) : end;
    sampling->limit = read_limit(&reader->config, true, true, true);
}

/* Euler, Euler ancestral and Heun. Their state in diffusers is x / alpha, and so is their result. */
static void read_euler_family(scheduler *reader) {
    fg_config *config = &reader->config;
    fg_sampling *sampling = reader->sampling;
    bool is_euler = sampling->solver == FG_SOLVER_EULER;
    spacing kind = read_spacing(config, "linspace");
    space_times(reader, kind, false);
    respacing sigmas =
        sampling->solver == FG_SOLVER_EULER_ANCESTRAL ? KEEPS_SIGMAS : read_respacing(reader, EXPONENTIAL);
    if (sigmas != KEEPS_SIGMAS && !has_failed(reader))
        respace(reader, sigmas, sampling->steps[0].from, sampling->steps[sampling->step_count - 1].from);
    if (is_euler)
        fg_config_choice(config, "interpolation_type", "linear", NULL);
    if (is_euler && fg_config_choice(config, "timestep_type", "discrete|continuous", NULL) &&
        sampling->prediction == FG_PREDICTS_V)
        for (int i = 0; i < sampling->step_count; i++)
            sampling->steps[i].from.time = log(fg_level_ratio(sampling->steps[i].from)) / 4;
    fg_join_steps(sampling, is_euler && ends_with_noise(config)
                                ? (fg_level){0, 1, fg_level_ratio(fg_table_level(&reader->table, 0))}
                                : clean);
    sampling->start_scale = kind == LEADING ? 1 : sampling->steps[0].from.sigma;
    sampling->limit = read_limit(config, false, sampling->solver == FG_SOLVER_HEUN, false);
}

/* DPM-Solver spaces one time more, and drops the last. It leaves out the times whose log(alpha / sigma) is
 * too low. */
static void space_dpm_times(scheduler *reader) {
    fg_sampling *sampling = reader->sampling;
    spacing kind = read_spacing(&reader->config, "linspace");
    int count = sampling->step_count, end = reader->table.count;
    int offset = fg_config_integer(&reader->config, "steps_offset", 0, 0, end);
    double lowest = fg_config_number(&reader->config, "lambda_min_clipped", -INFINITY, -INFINITY, INFINITY);
    double trailing_stride = (double)end / count;
    while (end > 1 && -log(fg_level_ratio(fg_table_level(&reader->table, end - 1))) < lowest)
        end--;
    if (kind == TRAILING && !reader->times)
        sampling->step_count = (int)fmin(count, ceil(end / trailing_stride));
    int stride = end / (count + 1);
    for (int i = 0; i < sampling->step_count; i++)
        sampling->steps[i].from.time = kind == LEADING ? (count - i) * stride + offset
                                       : kind == TRAILING
                                           ? trailing_time(end, trailing_stride, i)
                                           : rint(fg_linspace(0, end - 1, count + 1, count - i));
    set_levels(reader, true);
}

/* Esser et al. 2024, equation 23. */
static double shifted(double sigma, double shift) {
    return shift * sigma / (1 + (shift - 1) * sigma);
}

static void schedule_dpm(scheduler *reader) {
    fg_config *config = &reader->config;
    fg_sampling *sampling = reader->sampling;
    const fg_noise_table *table = &reader->table;
    respacing sigmas = read_respacing(reader, FLOW_SIGMAS);
    fg_level least = fg_table_level(table, 0);
    if ((sigmas == FLOW_SIGMAS) != (sampling->prediction == FG_PREDICTS_VELOCITY))
        fg_config_refuse(config,
                         "'use_flow_sigmas' and the 'prediction_type' flow_prediction need each other");
    if (sigmas == KEEPS_SIGMAS) {
        space_dpm_times(reader);
    } else if (sigmas == FLOW_SIGMAS) {
        double shift = fg_config_number(config, "flow_shift", 1, 1e-6, 1e6);
        for (int i = 0, count = sampling->step_count; i < count; i++) {
            double sigma = shifted(1 - fg_linspace(1, 1.0 / table->count, count + 1, count - i), shift);
            sampling->steps[i].from = fg_flow_level(sigma * table->count, sigma);
        }
        least = fg_flow_level(0, fg_level_ratio(least));
    } else {
        respace(reader, sigmas, fg_table_level(table, table->count - 1), least);
    }
    const fg_config_member *betas = fg_config_find(config, "beta_schedule");
    bool is_cosine = betas && memmem(betas->start, (size_t)(betas->end - betas->start), "squaredcos",
                                     strlen("squaredcos"));
    bool rounds = (sigmas == KARRAS || sigmas == LU_LAMBDAS) && !is_cosine;
    for (fg_step *step = sampling->steps; step < sampling->steps + sampling->step_count; step++)
        step->from.time =
            rounds ? rint(step->from.time) : trunc(step->from.time + (sigmas == FLOW_SIGMAS ? 0 : 1e-6));
    fg_join_steps(sampling, ends_with_noise(config) ? least : clean);
}

static void read_dpm(scheduler *reader) {
    enum {
        FEW_STEPS = 15
    };
    fg_config *config = &reader->config;
    fg_sampling *sampling = reader->sampling;
    fg_config_forbid(config, "use_dynamic_shifting");
    schedule_dpm(reader);
    sampling->limit = read_limit(config, true, false, false);
    sampling->is_stochastic =
        fg_config_choice(config, "algorithm_type", "dpmsolver++|sde-dpmsolver++|deis", NULL) == 1;
    sampling->has_heun_form =
        fg_config_choice(config, "solver_type", "midpoint|heun|logrho|bh1|bh2", NULL) == 1;
    bool ends_in_first_order =
        fg_config_flag(config, "euler_at_final", false) || !ends_with_noise(config) ||
        (fg_config_flag(config, "lower_order_final", true) && sampling->step_count < FEW_STEPS);
    bool has_second_order = fg_config_integer(config, "solver_order", 2, 1, 2) == 2;
    sampling->first_order_from = has_second_order ? sampling->step_count - ends_in_first_order : 0;
}

static void read_diffusion(scheduler *reader, int own_class) {
    static void (*const readers[])(scheduler *) = {read_ddpm,         read_ddim,         read_euler_family,
                                                   read_euler_family, read_euler_family, read_dpm};
    fg_config *config = &reader->config;
    fg_sampling *sampling = reader->sampling;
    if (sampling->solver == FG_SOLVER_NOT_CHOSEN && own_class > FG_SOLVER_DPM_2M)
        fg_config_refuse(config, "facegen does not implement %s; choose another solver with --sampler",
                         config->class_name);
    if (sampling->solver == FG_SOLVER_EULER_MARUYAMA)
        fg_config_refuse(config, "--sampler euler-maruyama needs a flow model, and %s is for none",
                         config->class_name);
    fg_solver solver = sampling->solver == FG_SOLVER_NOT_CHOSEN ? (fg_solver)own_class : sampling->solver;
    if (solver >= FG_LENGTH(readers))
        return;
    sampling->solver = solver;
    const char *predictions = sampling->solver == FG_SOLVER_DPM_2M
                                  ? "epsilon|sample|v_prediction|flow_prediction"
                                  : "epsilon|sample|v_prediction";
    sampling->prediction = (fg_prediction)fg_config_choice(config, "prediction_type", predictions, NULL);
    if (!fg_config_flag(config, "predict_epsilon", true) && sampling->prediction == FG_PREDICTS_EPSILON)
        fg_config_refuse(config,
                         "the old key 'predict_epsilon' is false (expected 'prediction_type' in its place)");
    reader->table = fg_betas_read(config, sampling->solver);
    if (!has_failed(reader))
        readers[solver](reader);
    free(reader->table.alpha_bar);
}

/* diffusers shifts the least sigma, and then all of them once more. */
static void space_flow_sigmas(scheduler *reader, int total) {
    fg_config *config = &reader->config;
    fg_step *steps = reader->sampling->steps;
    int count = reader->sampling->step_count;
    double shift = fg_config_number(config, "shift", 1, 1e-6, 1e6);
    for (int i = 0; i < count; i++)
        steps[i].from.sigma = shifted(fg_linspace(1, shifted(1.0 / total, shift), count, i), shift);
    if (reader->sampling->solver == FG_SOLVER_HEUN)
        return;
    double terminal = fg_config_number(config, "shift_terminal", 0, 0, 1), last = steps[count - 1].from.sigma;
    for (int i = 1; terminal != 0 && i < count; i++)
        steps[i].from.sigma = 1 - (1 - steps[i].from.sigma) * (1 - terminal) / (1 - last);
    respacing sigmas = read_respacing(reader, EXPONENTIAL);
    last = steps[count - 1].from.sigma;
    for (int i = 0; sigmas != KEEPS_SIGMAS && i < count; i++)
        steps[i].from.sigma = respaced_sigma(reader, sigmas, 1, last, i);
}

static void read_flow(scheduler *reader, int own_class) {
    fg_config *config = &reader->config;
    fg_sampling *sampling = reader->sampling;
    if (sampling->solver == FG_SOLVER_NOT_CHOSEN)
        sampling->solver = own_class ? FG_SOLVER_HEUN : FG_SOLVER_EULER;
    if (sampling->solver != FG_SOLVER_EULER && sampling->solver != FG_SOLVER_HEUN &&
        sampling->solver != FG_SOLVER_EULER_MARUYAMA)
        fg_config_refuse(config, "%s is for a flow model (expected --sampler euler, heun or euler-maruyama)",
                         config->class_name);
    fg_config_forbid(config, sampling->solver == FG_SOLVER_HEUN ? "use_dynamic_shifting|invert_sigmas"
                                                                : "use_dynamic_shifting");
    int total = fg_config_integer(config, "num_train_timesteps", 1000, 1, FG_MAX_TRAINING_STEPS);
    bool rises = fg_config_flag(config, "invert_sigmas", false);
    sampling->prediction = rises ? FG_PREDICTS_FORWARD_VELOCITY : FG_PREDICTS_VELOCITY;
    sampling->is_stochastic =
        sampling->solver == FG_SOLVER_EULER && fg_config_flag(config, "stochastic_sampling", false);
    if (rises && sampling->is_stochastic)
        fg_config_refuse(config, "'stochastic_sampling' cannot be used with 'invert_sigmas'");
    space_flow_sigmas(reader, total);
    for (int i = 0; i < sampling->step_count; i++) {
        double sigma = !reader->times ? sampling->steps[i].from.sigma
                       : rises        ? 1 - reader->times[i] / total
                                      : reader->times[i] / total;
        sampling->steps[i].from = fg_flow_level((rises ? 1 - sigma : sigma) * total, sigma);
    }
    fg_join_steps(sampling, fg_flow_level(rises ? total : 0, 0));
    if (reader->times && !has_failed(reader))
        config->status = fg_check_given_levels(sampling, 1, config->error);
}

fg_status fg_scheduler_read(const char *path, fg_sampling *sampling, const double *times, fg_checksum *source,
                            fg_error *error) {
    scheduler reader = {.sampling = sampling, .times = times};
    fg_config *config = &reader.config;
    fg_config_open(config, path, source, error);
    int diffusion = fg_word_position(diffusion_classes, config->class_name),
        flow = fg_word_position(flow_classes, config->class_name);
    if (diffusion < 0 && flow < 0)
        fg_config_refuse(
            config,
            "its '_class_name' is '%s' (expected a scheduler that facegen implements, such as DDIMScheduler)",
            config->class_name);
    fg_config_forbid(config, "timestep_values");
    fg_config_ignore(config, known_keys);
    fg_config_check_all_read(config);
    if (!has_failed(&reader) && flow >= 0)
        read_flow(&reader, flow);
    else if (!has_failed(&reader))
        read_diffusion(&reader, diffusion);
    return fg_config_close(config);
}
