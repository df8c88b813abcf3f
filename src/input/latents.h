/* The latents and labels of a run, whatever they come from.
 *
 * A position counts the run's images from 0. Opening reads and checks every file to its end, so nothing later
 * can fail for bad input, and holds none of it in memory. After that, any threads may call at once. */
#ifndef FG_INPUT_LATENTS_H
#define FG_INPUT_LATENTS_H

#include "base/atomic_file.h"
#include "base/settings.h"
#include "graph/model.h"

typedef struct {
    const char *path;        /* --latents; NULL: seeded; "-": standard input */
    uint64_t first, count;   /* of the sequence or the file's rows; count 0: all rows, or one per label */
    const char *indices;     /* --indices, in place of `first` and `count` */
    fg_seeding seeding;      /* its scale (--truncate, or 1) also applies to a file */
    uint64_t walk_steps;     /* --interpolate: N latents give N - 1 walks, both ends included; or 0 */
    const char *labels_path; /* --labels */
    bool has_label;          /* --label */
    uint64_t label;
} fg_latent_options;

typedef struct fg_latents fg_latents;

/* Needs only the model's sizes, not its parameters. The options' strings must outlive the result. */
fg_status fg_latents_open(const fg_latent_options *options, const fg_model *model, fg_latents **opened,
                          fg_error *error);
void fg_latents_close(fg_latents *latents); /* safe on NULL */

/* The run's images: at least 1. */
uint64_t fg_latents_count(const fg_latents *latents);

/* One line for the user, such as rows left unused, or NULL. */
const char *fg_latents_warning(const fg_latents *latents);

/* Whether these positions are images *first, *first + 1, ... of the options' seeding with default labels, so
 * that a device can make them itself. `*first` is set either way, to the first one's index. */
bool fg_latents_seeded(const fg_latents *latents, uint64_t position, size_t count, uint64_t *first);

/* `values` takes [count][latent_size] and `labels` [count]. Either may be NULL. */
fg_status fg_latents_fill(const fg_latents *latents, uint64_t position, size_t count, float *values,
                          int32_t *labels, fg_error *error);

/* Writes all the run's latents as a float32 npy file. */
fg_status fg_latents_save(const fg_latents *latents, const fg_atomic_file *draft, fg_error *error);

/* Adds what decides the latents and labels. */
void fg_latents_describe(const fg_latents *latents, fg_settings *settings);

#endif
