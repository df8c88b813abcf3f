#include "base/hidden_names.h"

#include "base/crc32.h"
#include "base/files.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_PLAIN_NAME = 200, /* leaves room below NAME_MAX for a role and a token */
};

void fg_path_hidden(const char *path, const char *role, char hidden[PATH_MAX]) {
    const char *name = fg_path_name(path);
    char hash[16] = "";
    if (strlen(name) > MAX_PLAIN_NAME)
        snprintf(hash, sizeof hash, "-%08" PRIx32, fg_crc32(0, name, strlen(name)));
    snprintf(hidden, PATH_MAX, "%.*s.%.*s%s.facegen-%s", (int)(name - path), path, MAX_PLAIN_NAME, name, hash,
             role);
}

static uint32_t process_token;

static void draw_token(void) {
    if (getentropy(&process_token, sizeof process_token) != 0)
        process_token = (uint32_t)getpid();
}

uint32_t fg_process_token(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_token);
    return process_token;
}

void fg_path_add_token(char path[PATH_MAX], uint32_t token) {
    size_t length = strlen(path);
    snprintf(path + length, PATH_MAX - length, ".%08" PRIx32, token);
}

void fg_path_private(const char *path, const char *role, char hidden[PATH_MAX]) {
    fg_path_hidden(path, role, hidden);
    fg_path_add_token(hidden, fg_process_token());
}
