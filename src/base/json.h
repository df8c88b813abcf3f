/* Writes JSON to a stream, which the caller checks with ferror or fclose at the end.
 *
 *     fg_json json = {.stream = stdout, .indented_depth = 1};
 *     fg_json_begin_object(&json, NULL);
 *     fg_json_integer(&json, "images", 10);
 *     fg_json_end_object(&json);
 *
 * `key` is NULL at the top and in arrays. The outermost end adds a newline. */
#ifndef FG_BASE_JSON_H
#define FG_BASE_JSON_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
    FILE *stream;
    int indented_depth; /* members down to this depth get a line each */
    int depth;
    bool after_value;
} fg_json;

void fg_json_begin_object(fg_json *json, const char *key);
void fg_json_end_object(fg_json *json);
void fg_json_begin_array(fg_json *json, const char *key);
void fg_json_end_array(fg_json *json);

/* Bytes that are not UTF-8, as file names may hold, become U+FFFD. NULL becomes null. */
void fg_json_string(fg_json *json, const char *key, const char *value);
void fg_json_integer(fg_json *json, const char *key, uint64_t value);
void fg_json_number(fg_json *json, const char *key, double value); /* NaN and infinity become null */
void fg_json_boolean(fg_json *json, const char *key, bool value);
void fg_json_verbatim(fg_json *json, const char *key, const char *value); /* `value` is JSON already */

#endif
