#include "output/shard_metadata.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

static const char attribute[] = "user.facegen.shard";

/* The struct is stored as it lies in memory. Another layout needs another name for the attribute and the
 * file. */
_Static_assert(sizeof(fg_shard_metadata) == 136, "stored shards depend on this layout");

fg_provenance fg_shard_provenance(const fg_output_config *config, const fg_target *target,
                                  fg_provenance run) {
    fg_settings settings = {0};
    fg_output_describe(config, target, &settings);
    run.settings_crc = fg_settings_crc32(run.settings_crc, &settings);
    return run;
}

fg_status fg_shard_metadata_write(const char *path, const char *place, const fg_shard_metadata *metadata,
                                  fg_error *error) {
    fg_shard_metadata stored;
    memset(&stored, 0, sizeof stored); /* the padding too */
    stored.provenance = metadata->provenance;
    stored.positions = metadata->positions;
    stored.sum.bytes = metadata->sum.bytes;
    stored.sum.crc = metadata->sum.crc;
    if (setxattr(place, attribute, &stored, sizeof stored, 0) == 0)
        return FG_OK;
    char hidden[PATH_MAX];
    fg_path_hidden(path, "metadata", hidden);
    int descriptor = open(hidden, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    int cause = descriptor < 0 ? errno : fg_write_and_close(descriptor, &stored, sizeof stored);
    return cause ? fg_cannot_write(path, cause, FG_FAILURE, error) : FG_OK;
}

bool fg_shard_metadata_read(const char *path, const char *place, fg_shard_metadata *metadata) {
    ssize_t size = getxattr(place, attribute, metadata, sizeof *metadata);
    if (size < 0 && errno != ENOENT) {
        char hidden[PATH_MAX];
        fg_path_hidden(path, "metadata", hidden);
        int descriptor = open(hidden, O_RDONLY | O_CLOEXEC);
        if (descriptor < 0)
            return false;
        size = read(descriptor, metadata, sizeof *metadata);
        close(descriptor);
    }
    return size == sizeof *metadata &&
           memchr(metadata->provenance.arithmetic, 0, sizeof metadata->provenance.arithmetic);
}

void fg_shard_metadata_remove_file(const char *path) {
    fg_remove_hidden(path, "metadata");
}
