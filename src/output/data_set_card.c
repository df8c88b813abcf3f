#include "output/data_set_card.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

enum {
    CARD_BYTES = 1024,
    MAX_README_BYTES = 1 << 24,
};

/* Shards whose names start with one of these words and a separator form that split, as datasets has it. */
static const char *const splits[] = {"train", "validation", "test"};
#define AFTER_SPLIT "[-._0-9]*.tar"

/* `present` has a bit for each split. Without a second split, all tars are the training data. */
static size_t make_card(unsigned present, char card[CARD_BYTES]) {
    char *end = stpcpy(card, "# facegen keeps this file up to date, unless you change it.\n"
                             "configs:\n- config_name: default\n  data_files:");
    if (present <= 1)
        return (size_t)(stpcpy(end, " \"*.tar\"\n") - card);
    end = stpcpy(end, "\n");
    for (size_t i = 0; i < FG_LENGTH(splits); i++)
        if (present >> i & 1)
            end += snprintf(end, CARD_BYTES / 8, "  - {split: %s, path: \"%s" AFTER_SPLIT "\"}\n", splits[i],
                            splits[i]);
    return (size_t)(end - card);
}

static unsigned find_splits(const char *path) {
    char name[PATH_MAX];
    fg_path_folder(path, name);
    DIR *folder = opendir(name);
    unsigned present = 0;
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        for (size_t i = 0; i < FG_LENGTH(splits); i++)
            if (strncmp(entry->d_name, splits[i], strlen(splits[i])) == 0 &&
                fnmatch(AFTER_SPLIT, entry->d_name + strlen(splits[i]), 0) == 0)
                present |= 1u << i;
    if (folder)
        closedir(folder);
    return present;
}

/* A file that is missing reads as an empty one. False if it is there but cannot be read. */
static bool read_if_there(const char *path, fg_bytes *file) {
    struct stat found;
    fg_error ignored;
    *file = (fg_bytes){0};
    return lstat(path, &found) != 0 ||
           (!fg_path_is_stream(path) && fg_file_read(path, MAX_README_BYTES, file, &ignored) == FG_OK);
}

static bool has_users_card(const char *path) {
    char readme[PATH_MAX], card[CARD_BYTES];
    fg_path_beside(path, "README.md", readme);
    fg_bytes file;
    bool in_readme =
        read_if_there(readme, &file) && file.size && memmem(file.data, file.size, "\nconfigs:", 9);
    fg_bytes_free(&file);
    bool is_own = read_if_there(path, &file) && file.size == 0;
    for (unsigned present = 0; !is_own && present < 1u << FG_LENGTH(splits); present++)
        is_own =
            file.data && make_card(present, card) == file.size && memcmp(card, file.data, file.size) == 0;
    fg_bytes_free(&file);
    return in_readme || !is_own;
}

/* The card is written in place, because runs on other shards of the folder may write it too, and none of them
 * could tell whether a hidden file was left by a killed run. An empty card is taken for facegen's own. */
fg_status fg_data_set_card_write(const fg_target *target, bool flush, fg_error *error) {
    char path[PATH_MAX], card[CARD_BYTES];
    fg_path_beside(target->before, ".huggingface.yaml", path);
    if (has_users_card(path))
        return FG_OK;
    size_t size = make_card(find_splits(path), card);
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | (flush ? O_SYNC : 0), 0666);
    if (descriptor < 0 && errno == EACCES) /* another user's run has written it */
        return FG_OK;
    int cause = descriptor < 0 ? errno : fg_write_and_close(descriptor, card, size);
    if (cause)
        return fg_cannot_write(path, cause, FG_FAILURE, error);
    return flush ? fg_flush_name(path, error) : FG_OK;
}
