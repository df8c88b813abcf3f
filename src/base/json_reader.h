/* Reads JSON in one pass, strictly as RFC 8259 defines it. The caller asks for the value that it expects
 * next. Each function returns false if something else is there, and the reader then knows what was expected.
 */
#ifndef FG_BASE_JSON_READER_H
#define FG_BASE_JSON_READER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FG_JSON_KEY_BYTES = 256, /* a longer key is cut */
};

/* Set `at` and `end`, perhaps `allows_infinity`, and leave the rest zero. */
typedef struct {
    const uint8_t *at, *end;
    bool allows_infinity; /* Python writes Infinity and -Infinity as numbers */
    int depth;
    const char *expected; /* at the first failure */
} fg_json_reader;

/* Reads the value of an object's member, or an element of an array, whose key is then empty. */
typedef bool fg_json_member_reader(fg_json_reader *json, const char *key, void *context);

bool fg_json_read_object(fg_json_reader *json, fg_json_member_reader *read_member, void *context);
bool fg_json_read_array(fg_json_reader *json, fg_json_member_reader *read_element, void *context);

/* Resolves escapes to UTF-8. A string that does not fit is cut. */
bool fg_json_read_string(fg_json_reader *json, char *text, size_t capacity);

/* A number from 0 to `max`, without fraction or exponent. */
bool fg_json_read_integer(fg_json_reader *json, uint64_t max, uint64_t *value);

/* Any number of up to 63 characters. */
bool fg_json_read_number(fg_json_reader *json, double *value);

bool fg_json_read_boolean(fg_json_reader *json, bool *value);

/* The first byte of the next value, which tells its kind; 0 at the end. */
int fg_json_peek(fg_json_reader *json);

bool fg_json_skip_value(fg_json_reader *json);
bool fg_json_read_end(fg_json_reader *json);

/* Notes a failure of the caller's own. Returns false. */
bool fg_json_expected(fg_json_reader *json, const char *expected);

#endif
