/* One of diffusers' configurations: a JSON object, whose keys are looked up by name.
 *
 * The first failure is kept in `status`, and later calls return their defaults. A key that is absent or null
 * gives the default. Lists of names or values are written "a|b|c". */
#ifndef FG_IMPORT_DIFFUSERS_CONFIG_H
#define FG_IMPORT_DIFFUSERS_CONFIG_H

#include "base/crc32.h"
#include "base/files.h"
#include "base/words.h"

#include <limits.h>

enum {
    FG_MAX_CONFIG_BYTES = 16 << 20,
    FG_MAX_CONFIG_KEYS = 128,
    FG_CONFIG_WORD_BYTES = 64,
};

typedef struct {
    char key[FG_CONFIG_WORD_BYTES];
    const uint8_t *start, *end; /* of the value */
    bool was_read;
} fg_config_member;

typedef struct {
    char path[PATH_MAX];
    char class_name[FG_CONFIG_WORD_BYTES]; /* empty if the file has none */
    fg_bytes file;
    int count;
    fg_config_member members[FG_MAX_CONFIG_KEYS];
    fg_status status;
    fg_error *error;
} fg_config;

/* Adds the file to `source`, which may be NULL. Close it whatever its status is. */
void fg_config_open(fg_config *config, const char *path, fg_checksum *source, fg_error *error);

/* Returns the status. */
fg_status fg_config_close(fg_config *config);

/* Fails with a message that starts with the file's name. */
void fg_config_refuse(fg_config *config, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* NULL if the key is absent or null. The key then counts as read. */
const fg_config_member *fg_config_find(fg_config *config, const char *key);
bool fg_config_is_null(const fg_config *config, const char *key);

double fg_config_number(fg_config *config, const char *key, double otherwise, double min, double max);
int fg_config_integer(fg_config *config, const char *key, int otherwise, int min, int max);
bool fg_config_flag(fg_config *config, const char *key, bool otherwise); /* null is false, as in Python */

/* The position of the value among the choices. The first choice is the default, unless `otherwise` names
 * another. */
int fg_config_choice(fg_config *config, const char *key, const char *choices, const char *otherwise);

/* Each returns the length of a list; 0 if it is absent. A single number is a list of one. */
int fg_config_numbers(fg_config *config, const char *key, double *numbers, int capacity);
int fg_config_integers(fg_config *config, const char *key, int max, int *integers, int capacity); /* from 1 */
int fg_config_choices(fg_config *config, const char *key, const char *choices, int *positions, int capacity);

/* Refuses the keys if they are there with any value but null and false. */
void fg_config_forbid(fg_config *config, const char *keys);

/* Takes the keys for read, because they change nothing. */
void fg_config_ignore(fg_config *config, const char *keys);

/* Refuses any key that was not read, but those that start with an underscore. */
void fg_config_check_all_read(fg_config *config);

#endif
