/* Levels of noise, and the ways in which they are spaced. */
#ifndef FG_SAMPLER_SCHEDULE_H
#define FG_SAMPLER_SCHEDULE_H

#include "sampler/sampling.h"

enum {
    FG_MAX_TRAINING_STEPS = 100000,
};

/* The times 0 to count - 1 of a variance-preserving model. */
typedef struct {
    int count;
    double *alpha_bar; /* alpha^2, the product of all 1 - beta up to each time */
} fg_noise_table;

static inline fg_level fg_flow_level(double time, double sigma) {
    return (fg_level){time, 1 - sigma, sigma};
}

/* The variance-preserving level whose sigma / alpha is `ratio`. */
fg_level fg_level_of_ratio(double time, double ratio);

static inline double fg_level_ratio(fg_level level) {
    return level.sigma / level.alpha;
}

/* Between two whole times, sigma / alpha is interpolated. The time must lie within the table. */
fg_level fg_table_level(const fg_noise_table *table, double time);

/* The time at which sigma / alpha is `ratio`, by interpolating its logarithm. */
double fg_table_time(const fg_noise_table *table, double ratio);

/* Gives each step the level of its first time. Refuses times that the table lacks. */
fg_status fg_table_levels(const fg_noise_table *table, bool needs_whole_times, fg_sampling *sampling,
                          fg_error *error);

/* Point i of `count` from `first` to `last`, as NumPy's linspace has it. */
double fg_linspace(double first, double last, int count, int i);

/* Karras et al. 2022, equation 5, with rho = 7. */
double fg_karras_sigma(double largest, double smallest, int count, int i);

/* Lets each step end where the next starts. */
void fg_join_steps(fg_sampling *sampling, fg_level end);

/* Refuses steps whose noise does not fall, or is not within (0, largest_sigma]. For times that a user gave.
 */
fg_status fg_check_given_levels(const fg_sampling *sampling, double largest_sigma, fg_error *error);

#endif
