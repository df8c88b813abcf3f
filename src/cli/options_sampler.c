/* The options of diffusion and flow models, in the order of the help. */
#include "cli/options.h"

#include <stdlib.h>

#define SAMPLER(kind, name) FG_FIELD(kind, job.input.sampler.name), FG_FOR_ANY_MODEL

static bool parse_numbers(const char *text, void *field) {
    fg_number_list *list = field;
    for (list->count = 0; list->count < FG_MAX_LISTED;) {
        char *end;
        double number = list->at[list->count++] = strtod(text, &end);
        if (end == text || !isfinite((float)number) || (*end && *end != ','))
            return false;
        if (!*end)
            return true;
        text = end + 1;
    }
    return false;
}

static bool parse_guidance(const char *text, void *field) {
    fg_sampler_options *sampler = field;
    char *end;
    sampler->guidance = strtod(text, &end);
    sampler->has_guidance = true;
    return end != text && !*end;
}

/* Refuses 0, which stands for a factor that is not given. */
static bool parse_factor(const char *text, void *field) {
    char *end;
    return (*(double *)field = strtod(text, &end)) != 0 && !*end;
}

const fg_option fg_sampler_option_table[] = {
    {"--scheduler", "FILE.json", SAMPLER(TEXT, scheduler), .heading = "Sampling diffusion and flow models",
     .help = "of diffusers: for an ONNX denoiser, or in place of a folder's own"},
    {"--preset", FG_PRESET_NAMES, SAMPLER(TEXT, preset),
     .help = "the settings of that paper's sampling script"},
    {"--sampler", "NAME", SAMPLER(TEXT, sampler), .help = FG_SOLVER_NAMES},
    {"--steps", "N", SAMPLER(INT, steps), .min = 1, .max = FG_MAX_STEPS,
     .help = "default: the pipeline's or the preset's"},
    {"--timesteps", "T1,T2,...", SAMPLER(CUSTOM, timesteps), .parse = parse_numbers,
     .help = "the time at which each step starts; up to 1024"},
    {"--eta", "E", SAMPLER(REAL, eta), .help = "of DDIM's noise, from 0 to 1 (default: 0)"},
    {"--churn", "S", SAMPLER(REAL, churn),
     .help = "EDM's S_churn: the noise that its steps add (default: 0)"},
    {"--churn-interval", "LO,HI", SAMPLER(RANGE, churn_interval),
     .help = "its S_min and S_max (default: all steps)"},
    {"--churn-noise", "FACTOR", SAMPLER(CUSTOM, churn_noise), .parse = parse_factor,
     .help = "its S_noise (default: 1)"},
    {"--guidance", "W", FG_FIELD(CUSTOM, job.input.sampler), FG_FOR_ANY_MODEL, .parse = parse_guidance,
     .help = "by the null class, or by --guide-model; 1 is none"},
    {"--guidance-interval", "LO,HI", SAMPLER(RANGE, guidance_interval),
     .help = "guide only the steps that start at these times"},
    {"--guidance-channels", "K", SAMPLER(INT, guidance_channels), .min = 1, .max = 1 << 16,
     .help = "guide only the first K channels"},
    {"--guide-model", "PATH", SAMPLER(TEXT, guide_model),
     .help = "a second denoiser, from which guidance leads away"},
    {"--label-order", FG_LABEL_ORDERS, SAMPLER(TEXT, label_order),
     .help = "default: random with a preset, else balanced"},
    {"--decoder", "PATH", SAMPLER(TEXT, decoder),
     .help = "an autoencoder's folder or name, or ONNX, for the last state"},
    {"--latent-scale", "S[,S...]", SAMPLER(CUSTOM, scaling.scale), .parse = parse_numbers,
     .help = "the decoder gets latent / S + M (default: its own, or the preset's)"},
    {"--latent-shift", "M[,M...]", SAMPLER(CUSTOM, scaling.shift), .parse = parse_numbers,
     .help = "both take one number, or one for each channel"},
    {.name = NULL},
};
