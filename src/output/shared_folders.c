#include "output/shared_folders.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* The mark is named like an earlier manifest's backup, so the next run removes it if this one is killed. */
static void name_mark(const fg_target *target, uint32_t token, char mark[PATH_MAX]) {
    char manifest[PATH_MAX];
    fg_target_manifest_path(target, manifest);
    fg_path_hidden(manifest, "earlier", mark);
    fg_path_add_token(mark, token);
}

fg_status fg_shared_folders_mark(const fg_output_config *config, uint32_t token, fg_error *error) {
    for (size_t i = 0; i < config->target_count; i++) {
        char mark[PATH_MAX];
        name_mark(&config->targets[i], token, mark);
        int descriptor = open(mark, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (descriptor < 0 || close(descriptor) != 0)
            return fg_cannot_write(config->targets[i].name, errno, FG_FAILURE, error);
    }
    return FG_OK;
}

fg_status fg_shared_folders_check(const fg_output_config *config, uint32_t token, fg_error *error) {
    for (size_t i = 0; i < config->target_count; i++) {
        char mark[PATH_MAX];
        name_mark(&config->targets[i], token, mark);
        if (access(mark, F_OK) != 0)
            return FG_FAIL(
                error, FG_BAD_INPUT,
                "%s: this rank does not see the folder that rank 0 writes to (--write ranks needs a folder "
                "that all nodes share; otherwise use --write root)",
                config->targets[i].name);
    }
    return FG_OK;
}

void fg_shared_folders_unmark(const fg_output_config *config, uint32_t token) {
    for (size_t i = 0; i < config->target_count; i++) {
        char mark[PATH_MAX];
        name_mark(&config->targets[i], token, mark);
        unlink(mark);
    }
}
