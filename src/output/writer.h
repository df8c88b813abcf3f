/* Writes chunks of images to the shards of a plan, on several threads. */
#ifndef FG_OUTPUT_WRITER_H
#define FG_OUTPUT_WRITER_H

#include "base/atomic_file.h"
#include "base/crc32.h"
#include "codecs/encoded_batch.h"
#include "output/options.h"
#include "output/shard_plan.h"

/* Images for steps `step` to `step + count - 1` of a plan. Chunks come in order and may have any size. */
typedef struct {
    uint64_t step;
    size_t count;
    const void *images;    /* [count][height][width][channels], unless `encoded` is set */
    const int32_t *labels; /* [count], for a conditional model */
    /* Another chunk is ready, and this one stays valid until that is written or a call fails. The threads
     * then need not wait for each other between the two. */
    bool deferred_release;
    const fg_encoded_batch *encoded; /* only if the outputs take encoded images; may be NULL for any chunk */
    const float *latents;            /* [count][row_size], if the outputs need them */
} fg_chunk;

/* A shard that has its final name in every output. A record holds no pointers, so it can be sent. */
typedef struct {
    uint64_t shard;
    fg_checksum files[FG_MAX_TARGETS];
} fg_shard_record;

typedef struct fg_writer fg_writer;

/* Called on the thread that called the writer, before that call returns. */
typedef fg_status (*fg_shard_done)(void *context, const fg_shard_record *record, fg_error *error);

/* A process that does not own the outputs opens its writer after the owner has opened them. */
fg_status fg_writer_open(const fg_output_options *options, fg_shard_done done, void *context,
                         fg_writer **opened, fg_error *error);

/* Once all steps of one plan are written, another may follow. After a failure no chunk is in use. */
fg_status fg_writer_write(fg_writer *writer, const fg_shard_plan *plan, const fg_chunk *chunk,
                          fg_error *error);

/* After the last chunk: returns once every written shard is on the disk, named and reported. */
fg_status fg_writer_finish(fg_writer *writer, fg_error *error);

/* After a failure elsewhere: returns once no chunk is in use. */
void fg_writer_give_up(fg_writer *writer);

/* Commits and reports the shards that are written, and drops the others. Safe on NULL. */
void fg_writer_close(fg_writer *writer);

const struct fg_output_config *fg_writer_config(const fg_writer *writer);

/* The rest is for outputs.c. */

struct fg_thread_pool *fg_writer_pool(const fg_writer *writer);

/* Ends all writing, and leaves only the configuration to be used. */
void fg_writer_drop_unfinished(fg_writer *writer);

/* A run without shards opens its files before any image is made, and names them only when it is told to.
 * `also` is a further file to commit with them, or NULL. */
fg_status fg_writer_open_unsharded(fg_writer *writer, const fg_shard_plan *plan, fg_error *error);
fg_status fg_writer_commit_unsharded(fg_writer *writer, fg_atomic_file *also, fg_error *error);

#endif
