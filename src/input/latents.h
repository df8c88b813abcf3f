/* The latents, labels and named inputs of a run, whatever they come from.
 *
 * The run selects source latents from a seeded sequence, a list of seeds or a file. Each gives one image, one
 * for every class, or a walk to the next. A position counts the run's images from 0.
 *
 * Opening reads and checks every file to its end, and holds none of it in memory. After that, any threads may
 * call at once, and a call fails only if a file has changed or cannot be read. */
#ifndef FG_INPUT_LATENTS_H
#define FG_INPUT_LATENTS_H

#include "base/atomic_file.h"
#include "base/selection.h"
#include "base/settings.h"
#include "graph/model.h"
#include "input/row_source.h"
#include "input/walk.h"

/* What the user gives for one of the model's named inputs. */
typedef struct {
    char name[FG_NAME_BYTES];
    const char *path; /* NULL: every element is `value` */
    float value;
} fg_named_input;

typedef struct {
    int count;
    fg_named_input items[FG_MAX_INPUTS];
} fg_named_inputs;

typedef struct {
    const char *path;            /* NULL: seeded; "-": standard input */
    const fg_row_source *source; /* gives the rows that `path` names; NULL: it is a table */
    uint64_t first, count;       /* of the sequence or the file's rows; count 0: as many as a file has rows */
    const char *indices;         /* a list, in place of `first` and `count` */
    bool numpy_seeds;            /* each index seeds its own latent, as in StyleGAN's scripts */
    fg_seeding seeding; /* its scale applies to all latents, and its seed also draws the model's noise */
    fg_walk walk;

    /* At most one of these three, and only for a conditional model. */
    const char *labels_path;
    bool every_class;
    bool has_label;
    int label; /* one of the model's classes */

    bool random_labels; /* no label is given, and the seed draws them: see fg_default_label */

    fg_named_input inputs[FG_MAX_INPUTS]; /* in the model's order */
} fg_latent_options;

typedef struct fg_latents fg_latents;

/* Needs only the model's sizes, not its parameters. The model and the options' strings must outlive the
 * result. */
fg_status fg_latents_open(const fg_latent_options *options, const fg_model *model, fg_latents **opened,
                          fg_error *error);
void fg_latents_close(fg_latents *latents); /* safe on NULL */

/* The sides of the latents in a file of one array. The rank is 0 for anything else, standard input included.
 */
void fg_latents_peek_sides(const char *path, int *rank, int sides[FG_MAX_AXES]);

/* The run's images: at least 1. */
uint64_t fg_latents_count(const fg_latents *latents);

/* An image's index, which draws its noise and names it in messages, and how many images from there on are
 * known to have consecutive ones. Images of walks are numbered in order. A latent's images in all classes
 * share its index. */
fg_range fg_latents_index_at(const fg_latents *latents, uint64_t position);

/* Whether the latents and labels follow from the seeding and the indices alone, so that a device can make
 * them. */
bool fg_latents_are_seeded(const fg_latents *latents);

/* `rows` takes [count][row_size] and `labels` [count]. Either may be NULL. */
fg_status fg_latents_fill(const fg_latents *latents, uint64_t position, size_t count, float *rows,
                          int32_t *labels, fg_error *error);

/* Fills up to `*count` rows that stand for the run's inputs, and stores how many. They are spread evenly over
 * the files, with the first latents of seed 0 where there is no file, so they do not depend on what the run
 * selects. */
fg_status fg_latents_sample(const fg_latents *latents, size_t *count, float *rows, fg_error *error);

/* Writes all the run's latents, without named inputs, as a float32 npy file. */
fg_status fg_latents_save(const fg_latents *latents, const fg_atomic_file *file, fg_error *error);

/* Adds what decides the latents, labels and named inputs. */
void fg_latents_describe(const fg_latents *latents, fg_settings *settings);

#endif
