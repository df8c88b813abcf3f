/* A run's output files.
 *
 * One process owns them: it opens fg_outputs, makes the images of its plan, writes and commits. Or every
 * process writes some shards of that plan through an fg_writer, and the owner records them and commits. One
 * thread at a time uses either object. */
#ifndef FG_OUTPUT_OUTPUTS_H
#define FG_OUTPUT_OUTPUTS_H

#include "base/atomic_file.h"
#include "base/settings.h"
#include "output/manifest.h"
#include "output/writer.h"

/* What the process that owns the outputs knows about the run. */
typedef struct {
    bool fast_source;          /* images come faster than one file takes them: there is a GPU */
    const char *const *others; /* written by the caller, such as the trace: only checked; NULL is skipped */
    size_t other_count;
    const char *image_sources[2]; /* that the run reads, and whose folders get no pictures; NULL is skipped */

    /* For manifests, and for the records of folders. */
    const char *version;  /* of the program */
    fg_settings settings; /* the model's checksum, the precision, and what decides the latents */
    fg_settings_object
        objects[FG_MAX_SETTINGS_OBJECTS]; /* in `settings` too; a manifest also has them whole */
    const char *device;                   /* "cpu", "gpu" or "mixed" */
    const char *arithmetic;               /* names the kernels, which decide how values are rounded */

    /* To check the files of an earlier run. Any thread may ask for a label. */
    void *context;
    double image_flops;
    fg_status (*find_label)(void *context, uint64_t position, int32_t *label, fg_error *error);
    fg_status (*make_images)(void *context, uint64_t position, size_t count, float *values, fg_error *error);
} fg_output_owner;

typedef struct fg_outputs fg_outputs;

/* Refuses what cannot work, locks the outputs and, to resume, verifies the finished shards. The owner is
 * copied, and its context and objects must outlive the outputs. No output may replace a file that
 * base/opened_files.h has listed. */
fg_status fg_outputs_open(const fg_output_options *options, const fg_output_owner *owner,
                          fg_outputs **outputs, fg_error *error);

/* The plan has no steps if a resumed run was already whole. */
const fg_shard_plan *fg_outputs_plan(const fg_outputs *outputs);

/* The open file of fg_output_latents_file, or NULL. The caller fills it, and it is committed with the rest.
 */
const fg_atomic_file *fg_outputs_latents(const fg_outputs *outputs);

fg_status fg_outputs_write(fg_outputs *outputs, const fg_chunk *chunk, fg_error *error);

/* Notes a shard that an fg_writer finished. */
fg_status fg_outputs_record(fg_outputs *outputs, const fg_shard_record *record, fg_error *error);

/* After the last step. Shards get their names as they finish; other files get theirs here, all or none. */
fg_status fg_outputs_commit(fg_outputs *outputs, fg_error *error);

/* Bytes of images' files finished since opening. */
uint64_t fg_outputs_bytes(const fg_outputs *outputs);

/* Without a commit, keeps the finished shards and drops the rest. Safe on NULL. */
void fg_outputs_close(fg_outputs *outputs);

#endif
