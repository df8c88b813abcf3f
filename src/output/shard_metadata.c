#include "output/shard_metadata.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

static const char attribute[] = "user.facegen.shard";

/* Stored as it lies in memory, so fields can only be added at its end. */
typedef struct {
    uint32_t settings_crc;
    char arithmetic[100];
    fg_range positions;
    uint64_t bytes;
    uint32_t crc, unused;
    char release[FG_RELEASE_BYTES]; /* the first release stored none */
} stored_metadata;

_Static_assert(offsetof(stored_metadata, release) == 136 && sizeof(stored_metadata) == 160,
               "stored shards depend on this layout");

fg_provenance fg_shard_provenance(const fg_output_config *config, const fg_target *target,
                                  fg_provenance run) {
    fg_settings settings = {0};
    fg_output_describe(config, target, &settings);
    run.settings_crc = fg_settings_crc32(run.settings_crc, &settings);
    run.first_release_crc = fg_settings_crc32(run.first_release_crc, &settings);
    return run;
}

fg_run_record fg_folder_record(const fg_output_config *config, const fg_target *target, fg_provenance run) {
    return (fg_run_record){fg_shard_provenance(config, target, run).settings_crc,
                           fg_selection_span(&config->numbers), config->numbers.count};
}

fg_status fg_shard_metadata_write(const char *path, const char *current_path,
                                  const fg_shard_metadata *metadata, fg_error *error) {
    const fg_provenance *provenance = &metadata->provenance;
    stored_metadata stored = {provenance->settings_crc, .positions = metadata->positions,
                              .bytes = metadata->sum.bytes, .crc = metadata->sum.crc};
    memcpy(stored.arithmetic, provenance->arithmetic, sizeof stored.arithmetic);
    memcpy(stored.release, provenance->release, sizeof stored.release);
    if (setxattr(current_path, attribute, &stored, sizeof stored, 0) == 0)
        return FG_OK;
    char hidden[PATH_MAX];
    fg_path_hidden(path, "metadata", hidden);
    int descriptor = open(hidden, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    int cause = descriptor < 0 ? errno : fg_write_and_close(descriptor, &stored, sizeof stored);
    return cause ? fg_cannot_write(path, cause, FG_FAILURE, error) : FG_OK;
}

bool fg_shard_metadata_read(const char *path, const char *current_path, fg_shard_metadata *metadata) {
    stored_metadata stored = {.release = FG_FIRST_RELEASE};
    ssize_t size = getxattr(current_path, attribute, &stored, sizeof stored);
    if (size < 0 && errno != ENOENT) {
        char hidden[PATH_MAX];
        fg_path_hidden(path, "metadata", hidden);
        int descriptor = open(hidden, O_RDONLY | O_CLOEXEC);
        if (descriptor < 0)
            return false;
        size = read(descriptor, &stored, sizeof stored);
        close(descriptor);
    }
    *metadata = (fg_shard_metadata){
        {.settings_crc = stored.settings_crc}, stored.positions, {stored.bytes, stored.crc}};
    memcpy(metadata->provenance.arithmetic, stored.arithmetic, sizeof stored.arithmetic - 1);
    memcpy(metadata->provenance.release, stored.release, sizeof stored.release - 1);
    return size == sizeof stored || size == offsetof(stored_metadata, release);
}

void fg_shard_metadata_remove_file(const char *path) {
    char hidden[PATH_MAX];
    fg_path_hidden(path, "metadata", hidden);
    unlink(hidden);
}
