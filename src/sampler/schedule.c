#include "sampler/schedule.h"

fg_level fg_level_of_ratio(double time, double ratio) {
    double alpha = 1 / sqrt(1 + ratio * ratio);
    return (fg_level){time, alpha, ratio * alpha};
}

static double ratio_at(const fg_noise_table *table, int time) {
    return sqrt((1 - table->alpha_bar[time]) / table->alpha_bar[time]);
}

fg_level fg_table_level(const fg_noise_table *table, double time) {
    int below = (int)time;
    if (below == time)
        return (fg_level){time, sqrt(table->alpha_bar[below]), sqrt(1 - table->alpha_bar[below])};
    double low = ratio_at(table, below), high = ratio_at(table, below + 1);
    return fg_level_of_ratio(time, low + (time - below) * (high - low));
}

double fg_table_time(const fg_noise_table *table, double ratio) {
    int below = 0;
    while (below < table->count - 2 && ratio_at(table, below + 1) <= ratio)
        below++;
    double low = ratio_at(table, below), high = ratio_at(table, below + 1);
    return below + fmin(fmax(log(ratio / low) / log(high / low), 0), 1);
}

fg_status fg_table_levels(const fg_noise_table *table, bool needs_whole_times, fg_sampling *sampling,
                          fg_error *error) {
    for (int i = 0; i < sampling->step_count; i++) {
        double time = sampling->steps[i].from.time;
        if (!(time >= 0 && time <= table->count - 1) || (needs_whole_times && time != floor(time)))
            return FG_FAIL(error, FG_BAD_INPUT,
                           "step %d of %d has the time %g (expected a %snumber from 0 to %d)", i + 1,
                           sampling->step_count, time, needs_whole_times ? "whole " : "", table->count - 1);
        if (i > 0 && time >= sampling->steps[i - 1].from.time)
            return FG_FAIL(error, FG_BAD_INPUT,
                           "steps %d and %d of %d have the times %g and %g (expected them to fall, within "
                           "the model's %d)",
                           i, i + 1, sampling->step_count, sampling->steps[i - 1].from.time, time,
                           table->count);
        sampling->steps[i].from = fg_table_level(table, time);
    }
    return FG_OK;
}

double fg_linspace(double first, double last, int count, int i) {
    if (i == 0 || i == count - 1)
        return i == 0 ? first : last;
    return i * ((last - first) / (count - 1)) + first;
}

double fg_karras_sigma(double largest, double smallest, int count, int i) {
    const double rho = 7;
    return pow(fg_linspace(pow(largest, 1 / rho), pow(smallest, 1 / rho), count, i), rho);
}

void fg_join_steps(fg_sampling *sampling, fg_level end) {
    for (int i = 0; i < sampling->step_count; i++)
        sampling->steps[i].to = i + 1 < sampling->step_count ? sampling->steps[i + 1].from : end;
}

fg_status fg_check_given_levels(const fg_sampling *sampling, double largest_sigma, fg_error *error) {
    for (const fg_step *step = sampling->steps; step < sampling->steps + sampling->step_count; step++)
        if (!(step->from.sigma > step->to.sigma && step->from.sigma <= largest_sigma))
            return FG_FAIL(error, FG_BAD_INPUT,
                           "--timesteps: found %g (expected the model's own times, from the most noise to "
                           "the least, and without the one that has none)",
                           step->from.time);
    return FG_OK;
}
