#include "output/leftovers.h"

#include "output/atomic_folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int is_leftover(const struct dirent *entry) {
    const char *name = entry->d_name;
    return name[0] == '.' && (strstr(name, ".facegen-partial") || strstr(name, ".facegen-earlier"));
}

fg_leftovers fg_leftovers_list(const char *path) {
    char folder[PATH_MAX];
    fg_path_folder(path, folder);
    fg_leftovers leftovers = {0};
    leftovers.count = scandir(folder, &leftovers.entries, is_leftover, NULL);
    return leftovers.count < 0 ? (fg_leftovers){0} : leftovers;
}

void fg_leftovers_free(fg_leftovers *leftovers) {
    for (int i = 0; i < leftovers->count; i++)
        free(leftovers->entries[i]);
    free(leftovers->entries);
    *leftovers = (fg_leftovers){0};
}

static bool is_token_or_empty(const char *text) {
    return !*text || (text[0] == '.' && !text[1 + strspn(text + 1, "0123456789abcdef")]);
}

bool fg_leftovers_next(const fg_leftovers *leftovers, const char *hidden, int *cursor, char found[PATH_MAX]) {
    const char *stem = fg_path_name(hidden);
    while (*cursor < leftovers->count) {
        const char *name = leftovers->entries[(*cursor)++]->d_name;
        if (strncmp(name, stem, strlen(stem)) == 0 && is_token_or_empty(name + strlen(stem))) {
            fg_path_beside(hidden, name, found);
            return true;
        }
    }
    return false;
}

/* A folder is renamed first. If its run is still alive, that run then cannot publish what is left of it. */
static void remove_all(const fg_leftovers *leftovers, const char *hidden) {
    char found[PATH_MAX], taken[PATH_MAX];
    for (int cursor = 0; fg_leftovers_next(leftovers, hidden, &cursor, found);) {
        if (unlink(found) == 0)
            continue;
        snprintf(taken, sizeof taken, "%s", hidden);
        fg_path_add_token(taken, fg_process_token() + (uint32_t)cursor);
        if (rename(found, taken) == 0)
            fg_atomic_folder_remove(taken);
    }
}

static void remove_beside_file(const fg_leftovers *leftovers, const char *path) {
    static const char *const roles[] = {"partial", "earlier"};
    for (size_t i = 0; leftovers->count && i < FG_LENGTH(roles); i++) {
        char hidden[PATH_MAX];
        fg_path_hidden(path, roles[i], hidden);
        remove_all(leftovers, hidden);
    }
}

void fg_leftovers_remove_of_file(const char *path) {
    char real[PATH_MAX];
    if (!path || fg_path_is_stream(path))
        return;
    path = realpath(path, real) ? real : path;
    fg_leftovers leftovers = fg_leftovers_list(path);
    remove_beside_file(&leftovers, path);
    fg_leftovers_free(&leftovers);
}

static void remove_of_folder(const fg_leftovers *beside, const char *path, uint64_t run_number) {
    char hidden[PATH_MAX];
    fg_atomic_folder_hidden(path, run_number, false, hidden);
    remove_all(beside, hidden);
    fg_atomic_folder_hidden(path, run_number, true, hidden);
    fg_leftovers inside = fg_leftovers_list(hidden);
    remove_all(&inside, hidden);
    fg_leftovers_free(&inside);
}

void fg_leftovers_remove_of_target(const fg_output_config *config, const fg_target *target,
                                   uint64_t shard_count) {
    bool is_folder = fg_target_is(target, FG_FORMAT_IS_FOLDER);
    if (!target->digits && !is_folder) {
        fg_leftovers_remove_of_file(target->before);
        return;
    }
    char path[PATH_MAX];
    fg_leftovers leftovers = fg_leftovers_list(target->before);
    for (uint64_t shard = 0; shard < shard_count; shard++) {
        fg_target_path(target, shard, path);
        if (is_folder)
            remove_of_folder(&leftovers, path, fg_output_run_number(config));
        else
            remove_beside_file(&leftovers, path);
    }
    if (target->digits) {
        fg_target_manifest_path(target, path);
        remove_beside_file(&leftovers, path);
    }
    fg_leftovers_free(&leftovers);
}
