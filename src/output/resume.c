#include "output/resume.h"

#include "output/format.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Only what decides this output's bytes, so that adding another output to a run changes nothing. */
static void describe(const fg_output_job *job, const fg_target *target, fg_settings *settings) {
    const fg_output_options *options = &job->options;
    bool bytes = fg_format_dtype(target->format, options) == FG_DTYPE_UINT8;
    fg_settings_add(settings, "count", "%" PRIu64, options->image_count);
    fg_settings_add(settings, "shard-size", "%" PRIu64, options->shard_size);
    fg_settings_add(settings, "image-shape", "%d,%d,%d", options->image.height, options->image.width,
                    options->image.channels);
    fg_settings_add(settings, "dtype", bytes ? "uint8" : "float32");
    if (bytes) {
        fg_quantizer quantizer = options->quantizer;
        bool rounds = quantizer.after != 0;
        double low = rounds ? (0.5 - quantizer.after) / quantizer.scale : 0.0 - quantizer.before;
        fg_settings_add(settings, "quantize", rounds ? "round" : "truncate");
        fg_settings_add(settings, "range", "%.6g,%.6g", low, low + 255.0 / quantizer.scale);
    }
}

/* The name of a setting of `some` that `others` lacks or has otherwise, or NULL. */
static const char *first_difference(const fg_settings *some, const fg_settings *others, uint64_t version) {
    for (const fg_setting *each = some->items; each < some->items + some->count; each++)
        if (!fg_settings_has(others, each->name, each->value) &&
            (version > 1 || strcmp(each->name, "model") != 0))
            return each->name;
    return NULL;
}

static fg_status take_over(const char *path, const fg_stored_manifest *earlier, bool resume,
                           fg_manifest *manifest, fg_error *error) {
    if (!resume && earlier->entry_count == 0)
        return FG_OK;
    const char *name = first_difference(&manifest->settings, &earlier->settings, earlier->version);
    name = name ? name : first_difference(&earlier->settings, &manifest->settings, earlier->version);
    if (name) {
        const char *was = fg_settings_find(&earlier->settings, name),
                   *is = fg_settings_find(&manifest->settings, name);
        return FG_FAIL(error, FG_BAD_INPUT, "%s: the earlier run had %s %s, and this one has %s (%s)", path,
                       name, was ? was : "none", is ? is : "none",
                       resume ? "--resume needs the same"
                              : "delete its shards and manifest, or choose another name");
    }
    for (size_t i = 0; i < earlier->entry_count; i++)
        if (earlier->entries[i].shard < manifest->shard_count)
            manifest->shards[earlier->entries[i].shard] = earlier->entries[i].sum;
    return FG_OK;
}

fg_status fg_resume_manifest(const fg_output_job *job, const fg_owner_options *owner, const fg_target *target,
                             uint64_t shard_count, fg_manifest *manifest, bool *is_version_1,
                             fg_error *error) {
    char path[PATH_MAX];
    fg_target_manifest_path(target, path);
    *manifest = (fg_manifest){owner->settings, calloc(shard_count, sizeof(fg_checksum)), shard_count};
    if (!manifest->shards)
        return FG_FAIL(error, FG_FAILURE, "%s: out of memory", path);
    describe(job, target, &manifest->settings);
    if (access(path, F_OK) != 0)
        return FG_OK;
    fg_stored_manifest earlier;
    fg_status status = fg_manifest_read(path, &earlier, error);
    if (status == FG_OK)
        status = take_over(path, &earlier, owner->resume, manifest, error);
    *is_version_1 = earlier.version == 1;
    fg_stored_manifest_free(&earlier);
    return status;
}

/* False if it cannot be read, or takes the sum past `most_bytes`. */
static bool add_file(const char *path, uint64_t most_bytes, uint8_t *buffer, fg_checksum *sum) {
    fg_input input;
    fg_error ignored;
    bool readable = fg_input_open(path, most_bytes - sum->bytes, &input, &ignored) == FG_OK;
    for (uint64_t offset = 0; readable && offset < input.size; offset += FG_BLOCK_BYTES) {
        size_t size = (size_t)FG_MIN(input.size - offset, FG_BLOCK_BYTES);
        readable = fg_input_read(&input, offset, buffer, size, &ignored) == FG_OK;
        *sum = fg_checksum_add(*sum, buffer, size);
    }
    fg_input_close(&input);
    return readable;
}

typedef struct {
    const fg_output_job *job;
    const fg_target *target;
    const fg_plan *plan;
    fg_checksum *shards;
    _Atomic uint64_t struck_out;
} verifying;

static bool is_intact(const verifying *work, uint64_t shard, uint8_t *buffer) {
    fg_checksum expected = work->shards[shard], sum = {0};
    char path[PATH_MAX + FG_IMAGE_NAME_BYTES];
    fg_target_path(work->target, shard, path);
    bool readable = true;
    if (work->target->format == &fg_folder_format) {
        fg_staging_sweep(path);
        char *name = stpcpy(path + strlen(path), "/");
        fg_range positions = fg_plan_shard(work->plan, shard);
        for (uint64_t i = 0; readable && i < positions.count; i++) {
            fg_output_job_image_name(work->job, positions.first + i, ".png", name);
            readable = add_file(path, expected.bytes, buffer, &sum);
        }
    } else {
        fg_atomic_file_sweep(path);
        readable = add_file(path, expected.bytes, buffer, &sum);
    }
    return readable && sum.bytes == expected.bytes && sum.crc == expected.crc;
}

static fg_status verify_shard(void *context, size_t shard, fg_crew_member *worker, fg_error *error) {
    verifying *work = context;
    FG_TRY(fg_buffer_reserve(&worker->work, FG_BLOCK_BYTES, error));
    if (work->shards[shard].bytes && !is_intact(work, shard, worker->work.data)) {
        work->shards[shard] = (fg_checksum){0};
        work->struck_out++;
    }
    return FG_OK;
}

fg_status fg_resume_verify(const fg_output_job *job, const fg_target *target, const fg_plan *plan,
                           fg_crew crew, fg_manifest *manifest, uint64_t *struck_out, fg_error *error) {
    verifying work = {job, target, plan, manifest->shards, 0};
    fg_status status = fg_crew_run(crew, (size_t)manifest->shard_count, verify_shard, &work, error);
    *struck_out += work.struck_out;
    return status;
}
