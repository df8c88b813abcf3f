#include "import/diffusers/location.h"

#include "base/files.h"
#include "shared/portable.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    MAX_NAME_BYTES = 200,
    MAX_REFERENCE_BYTES = 80,
};

fg_path fg_path_join(const char *folder, const char *name) {
    fg_path path;
    if (snprintf(path.text, sizeof path.text, "%s%s%s", folder, *name ? "/" : "", name) < 0)
        path.text[0] = '\0';
    return path;
}

bool fg_folder_has(const char *folder, const char *name) {
    struct stat info;
    return lstat(fg_path_join(folder, name).text, &info) == 0;
}

static bool is_hub_name(const char *name) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    size_t owner = strspn(name, letters);
    if (owner == 0 || name[0] == '.' || name[owner] != '/' || strlen(name) > MAX_NAME_BYTES)
        return false;
    size_t rest = strspn(name + owner + 1, letters);
    return rest > 0 && !name[owner + 1 + rest] && !fg_path_ends_with(name, ".onnx") &&
           !fg_path_ends_with(name, ".bin");
}

/* In the order in which huggingface_hub reads them. */
static fg_path cache_folder(void) {
    static const char *const places[][2] = {{"HF_HUB_CACHE", ""},
                                            {"HUGGINGFACE_HUB_CACHE", ""},
                                            {"HF_HOME", "hub"},
                                            {"XDG_CACHE_HOME", "huggingface/hub"},
                                            {"HOME", ".cache/huggingface/hub"}};
    const char *home = getenv("HOME");
    for (size_t i = 0; i < FG_LENGTH(places); i++) {
        const char *value = getenv(places[i][0]);
        if (value && home && strncmp(value, "~/", 2) == 0)
            return fg_path_join(fg_path_join(home, value + 2).text, places[i][1]);
        if (value && *value)
            return fg_path_join(value, places[i][1]);
    }
    return fg_path_join(".cache/huggingface/hub", "");
}

/* The file refs/main of a repository names the snapshot that was downloaded last. */
static bool find_snapshot(const char *repository, fg_path *path) {
    char snapshot[sizeof "snapshots/" + MAX_REFERENCE_BYTES];
    fg_bytes reference = {0};
    fg_error ignored;
    if (fg_file_read(fg_path_join(repository, "refs/main").text, MAX_REFERENCE_BYTES, &reference, &ignored) !=
        FG_OK)
        return false;
    snprintf(snapshot, sizeof snapshot, "snapshots/%.*s", (int)reference.size,
             reference.size ? (const char *)reference.data : "none");
    snapshot[strcspn(snapshot, "\r\n")] = '\0';
    fg_bytes_free(&reference);
    *path = fg_path_join(repository, snapshot);
    return fg_is_folder(path->text);
}

fg_status fg_locate_model(const char *name, fg_path *path, fg_error *error) {
    *path = fg_path_join(name, "");
    if (fg_folder_has(name, "") || !is_hub_name(name))
        return FG_OK;
    char repository[2 * MAX_NAME_BYTES];
    int owner = (int)strcspn(name, "/");
    snprintf(repository, sizeof repository, "models--%.*s--%s", owner, name, name + owner + 1);
    fg_path cache = cache_folder();
    if (find_snapshot(fg_path_join(cache.text, repository).text, path))
        return FG_OK;
    return FG_FAIL(
        error, FG_BAD_INPUT,
        "%s: is no file or folder, and is not in the Hugging Face cache at %s; get it with `hf download %s`",
        name, cache.text, name);
}
