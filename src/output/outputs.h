/* A run's output files.
 *
 * One process owns them: it opens fg_outputs, makes the images of its plan, writes and commits. With
 * --write ranks, every process instead writes some shards of that plan through an fg_writer, and the owner
 * records them and commits. One thread at a time uses either object; a call spreads over `threads` cores. */
#ifndef FG_OUTPUT_OUTPUTS_H
#define FG_OUTPUT_OUTPUTS_H

#include "base/atomic_file.h"
#include "base/crc32.h"
#include "base/settings.h"
#include "output/plan.h"
#include "shared/layer.h"
#include "shared/pixels.h"

enum {
    FG_MAX_OUTPUTS = 16,
    FG_MAX_SHARDS = 1000000,
};

typedef struct {
    const char *path;
    const char *ending; /* NULL: the path's own tells the format; the course's form gives ".txt" and ".bmp" */
} fg_output_name;

/* What the files hold: the same on every process. It is copied, but its strings must outlive the copy. */
typedef struct {
    fg_output_name names[FG_MAX_OUTPUTS];
    size_t name_count;   /* may be 0 */
    uint64_t shard_size; /* 0: not sharded */
    fg_dtype dtype;      /* of npy and npz */

    fg_shape image;
    fg_quantizer quantizer;
    bool labelled; /* the model is conditional */

    uint64_t image_count; /* fg_latents_count */
    uint64_t first;       /* these three as in fg_latent_options: they name PNGs and shape sheets */
    const char *indices;
    uint64_t walk_steps;

    int threads; /* 0: all that OpenMP offers */
    int gpus;    /* of this process: each has a thread that spins while it waits */
} fg_output_options;

/* What only the owner needs. */
typedef struct {
    bool resume;
    bool fast_source;          /* images come faster than one file takes them: there is a GPU */
    const char *latents_path;  /* --save-latents */
    int latent_size;           /* for that file's size */
    const char *const *inputs; /* never to be replaced; NULL entries are skipped */
    size_t input_count;
    const char *const *others; /* written by the caller, such as the trace: only checked; NULL as above */
    size_t other_count;
    const char *version;  /* of the program */
    fg_settings settings; /* the model's checksum, the precision, fg_latents_describe, ... */

    /* Makes the model's values for a few images, to prove it against a manifest of version 1. */
    fg_status (*make_images)(void *context, uint64_t position, size_t count, float *values, fg_error *error);
    void *context;
} fg_owner_options;

/* Checks the names, and tells in which type images must arrive. Reads only the first four options, and
 * touches no file, so it can run before the model is read. */
fg_status fg_output_check(const fg_output_options *options, fg_dtype *arriving, fg_error *error);

/* Images for steps `step` to `step + count - 1` of a plan. Chunks come in order and may have any size. */
typedef struct {
    uint64_t step;
    size_t count;
    const void *images;    /* [count][height][width][channels] */
    const int32_t *labels; /* [count], if labelled */
    /* Another chunk is ready, and this one stays valid until that is written or a call fails. */
    bool may_linger;
} fg_chunk;

/* A shard that has its final name in every output. Plain data. */
typedef struct {
    uint64_t shard;
    fg_checksum files[FG_MAX_OUTPUTS];
} fg_shard_record;

typedef struct fg_outputs fg_outputs;

/* Refuses what cannot work, locks the outputs and, to resume, verifies the finished shards. */
fg_status fg_outputs_open(const fg_output_options *options, const fg_owner_options *owner,
                          fg_outputs **outputs, fg_error *error);

/* One line for the user, such as damaged shards or a disk that may fill, or NULL. */
const char *fg_outputs_warning(const fg_outputs *outputs);

/* It has no steps if a resumed run was already whole. */
const fg_plan *fg_outputs_plan(const fg_outputs *outputs);

/* Where fg_latents_save should write, or NULL. It is committed with the rest. */
const fg_atomic_file *fg_outputs_latents(const fg_outputs *outputs);

fg_status fg_outputs_write(fg_outputs *outputs, const fg_chunk *chunk, fg_error *error);

/* Notes a shard that an fg_writer finished. */
fg_status fg_outputs_record(fg_outputs *outputs, const fg_shard_record *record, fg_error *error);

/* After the last step. Shards get their names as they finish; other files get theirs here, all or none. */
fg_status fg_outputs_commit(fg_outputs *outputs, fg_error *error);

/* Bytes of images' files finished since opening. */
uint64_t fg_outputs_bytes(const fg_outputs *outputs);

/* Without a commit, keeps the finished shards for --resume and drops the rest. Safe on NULL. */
void fg_outputs_close(fg_outputs *outputs);

typedef struct fg_writer fg_writer;

/* Called on the thread that called fg_writer_write, before that returns. */
typedef fg_status (*fg_shard_done)(void *context, const fg_shard_record *record, fg_error *error);

/* After the owner has opened the outputs, which must be sharded. */
fg_status fg_writer_open(const fg_output_options *options, fg_shard_done done, void *context,
                         fg_writer **opened, fg_error *error);

/* Once all steps of one plan are written, another may follow. */
fg_status fg_writer_write(fg_writer *writer, const fg_plan *plan, const fg_chunk *chunk, fg_error *error);

/* After a failure elsewhere: returns once no chunk is in use. */
void fg_writer_give_up(fg_writer *writer);

/* Drops unfinished shards. Safe on NULL. */
void fg_writer_close(fg_writer *writer);

#endif
