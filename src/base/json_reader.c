#include "base/json_reader.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_DEPTH = 32,
    NUMBER_BYTES = 64,
};

static const char digits[] = "0123456789";

bool fg_json_expected(fg_json_reader *json, const char *expected) {
    json->expected = json->expected ? json->expected : expected;
    return false;
}

/* Steps past the next byte if it is one of the set. */
static bool take_one_of(fg_json_reader *json, const char *set) {
    bool found = json->at < json->end && *json->at && strchr(set, *json->at);
    json->at += found;
    return found;
}

static bool take_run_of(fg_json_reader *json, const char *set) {
    const uint8_t *start = json->at;
    while (take_one_of(json, set)) {
    }
    return json->at > start;
}

static void skip_blanks(fg_json_reader *json) {
    take_run_of(json, " \t\r\n");
}

static bool take_token(fg_json_reader *json, const char *token) {
    skip_blanks(json);
    size_t length = strlen(token);
    bool found = (size_t)(json->end - json->at) >= length && memcmp(json->at, token, length) == 0;
    json->at += found ? length : 0;
    return found;
}

static bool read_utf16_unit(fg_json_reader *json, uint32_t *unit) {
    char hex[5] = "";
    for (int i = 0; i < 4; i++) {
        if (!take_one_of(json, "0123456789abcdefABCDEF"))
            return false;
        hex[i] = (char)json->at[-1];
    }
    *unit = (uint32_t)strtoul(hex, NULL, 16);
    return true;
}

/* Reads what follows a backslash. */
static bool read_escape(fg_json_reader *json, uint32_t *code) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (take_one_of(json, letters)) {
        *code = (uint32_t)meanings[strchr(letters, json->at[-1]) - letters];
        return true;
    }
    if (!take_one_of(json, "u") || !read_utf16_unit(json, code))
        return false;
    if (*code >> 10 != 0xd800 >> 10)
        return true;
    uint32_t low = 0;
    bool paired = take_one_of(json, "\\") && take_one_of(json, "u") && read_utf16_unit(json, &low);
    *code = 0x10000 + ((*code & 0x3ff) << 10 | (low & 0x3ff));
    return paired && low >> 10 == 0xdc00 >> 10;
}

static size_t put_utf8(uint32_t code, uint8_t bytes[4]) {
    size_t length = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (size_t i = length - 1; i > 0; i--, code >>= 6)
        bytes[i] = (uint8_t)(0x80 | (code & 0x3f));
    bytes[0] = (uint8_t)(length > 1 ? code | 0xff00u >> length : code);
    return length;
}

bool fg_json_read_string(fg_json_reader *json, char *text, size_t capacity) {
    if (!take_token(json, "\""))
        return fg_json_expected(json, "a string");
    size_t length = 0;
    while (!take_one_of(json, "\"")) {
        if (json->at == json->end || *json->at < ' ')
            return fg_json_expected(json, "the end of a string");
        uint8_t bytes[4] = {*json->at++};
        uint32_t code = 0;
        if (bytes[0] == '\\' && !read_escape(json, &code))
            return fg_json_expected(json, "an escape such as \\n or \\u00e9");
        size_t count = bytes[0] == '\\' ? put_utf8(code, bytes) : 1;
        for (size_t i = 0; i < count && length + 1 < capacity; i++)
            text[length++] = (char)bytes[i];
    }
    text[length] = '\0';
    return true;
}

bool fg_json_read_integer(fg_json_reader *json, uint64_t max, uint64_t *value) {
    *value = 0;
    if (take_token(json, "0"))
        return true;
    while (take_one_of(json, digits))
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, json->at[-1] - '0', value) || *value > max)
            return fg_json_expected(json, "a smaller number");
    return *value > 0 || fg_json_expected(json, "a whole number");
}

static bool read_members(fg_json_reader *json, bool object, fg_json_member_reader *read_member,
                         void *context) {
    const char *closing = object ? "}" : "]";
    if (!take_token(json, object ? "{" : "["))
        return fg_json_expected(json, object ? "an object" : "an array");
    if (take_token(json, closing))
        return true;
    if (++json->depth > MAX_DEPTH)
        return fg_json_expected(json, "at most 32 levels of nesting");
    do {
        char key[FG_JSON_KEY_BYTES] = "";
        if (object && !(fg_json_read_string(json, key, sizeof key) && take_token(json, ":")))
            return fg_json_expected(json, "a colon");
        if (!read_member(json, key, context))
            return false;
    } while (take_token(json, ","));
    json->depth--;
    return take_token(json, closing) || fg_json_expected(json, "a comma or a closing bracket");
}

bool fg_json_read_object(fg_json_reader *json, fg_json_member_reader *read_member, void *context) {
    return read_members(json, true, read_member, context);
}

bool fg_json_read_array(fg_json_reader *json, fg_json_member_reader *read_element, void *context) {
    return read_members(json, false, read_element, context);
}

static bool skip_number(fg_json_reader *json) {
    take_one_of(json, "-");
    if (json->allows_infinity && json->at < json->end && *json->at == 'I')
        return take_token(json, "Infinity");
    if (!take_one_of(json, "0") && !take_run_of(json, digits))
        return false;
    if (take_one_of(json, ".") && !take_run_of(json, digits))
        return false;
    if (!take_one_of(json, "eE"))
        return true;
    take_one_of(json, "+-");
    return take_run_of(json, digits);
}

bool fg_json_read_number(fg_json_reader *json, double *value) {
    skip_blanks(json);
    const uint8_t *start = json->at;
    char text[NUMBER_BYTES] = "";
    if (!skip_number(json) || json->at - start >= NUMBER_BYTES)
        return fg_json_expected(json, "a number");
    memcpy(text, start, (size_t)(json->at - start));
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); /* the library's caller may write decimal commas */
    if (!plain)
        return fg_json_expected(json, "memory for reading a number");
    *value = strtod_l(text, NULL, plain);
    freelocale(plain);
    return true;
}

bool fg_json_read_boolean(fg_json_reader *json, bool *value) {
    *value = take_token(json, "true");
    return *value || take_token(json, "false") || fg_json_expected(json, "true or false");
}

int fg_json_peek(fg_json_reader *json) {
    skip_blanks(json);
    return json->at < json->end ? *json->at : 0;
}

static bool skip_member(fg_json_reader *json, const char *key, void *context) {
    (void)key, (void)context;
    return fg_json_skip_value(json);
}

bool fg_json_skip_value(fg_json_reader *json) {
    int first = fg_json_peek(json);
    char ignored[1];
    if (first == '{' || first == '[')
        return read_members(json, first == '{', skip_member, NULL);
    if (first == '"')
        return fg_json_read_string(json, ignored, sizeof ignored);
    return take_token(json, "true") || take_token(json, "false") || take_token(json, "null") ||
           skip_number(json) || fg_json_expected(json, "a value");
}

bool fg_json_read_end(fg_json_reader *json) {
    skip_blanks(json);
    return json->at == json->end || fg_json_expected(json, "the end");
}
