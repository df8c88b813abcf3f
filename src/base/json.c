#include "base/json.h"

#include <inttypes.h>
#include <math.h>

/* The length of the UTF-8 character that starts here, or 0 if none does. */
static int character_length(const unsigned char *text) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0x80)
        return 1;
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    int length = 2 + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    uint32_t code = text[0] & (0x7fu >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code < 0xe000;
    return code >= smallest[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

static void write_quoted(FILE *stream, const char *value) {
    fputc('"', stream);
    for (const unsigned char *text = (const unsigned char *)value; *text;) {
        int length = character_length(text);
        if (length == 0)
            fputs("\\ufffd", stream);
        else if (*text == '"' || *text == '\\')
            fprintf(stream, "\\%c", *text);
        else if (*text < ' ' || *text == 0x7f)
            fprintf(stream, "\\u%04x", *text);
        else
            fwrite(text, 1, (size_t)length, stream);
        text += length ? length : 1;
    }
    fputc('"', stream);
}

static void start_value(fg_json *json, const char *key) {
    if (json->after_value)
        fputc(',', json->stream);
    if (json->depth > 0 && json->depth <= json->indented_depth)
        fprintf(json->stream, "\n%*s", 2 * json->depth, "");
    else if (json->after_value)
        fputc(' ', json->stream);
    if (key) {
        write_quoted(json->stream, key);
        fputs(": ", json->stream);
    }
    json->after_value = true;
}

static void begin(fg_json *json, const char *key, char bracket) {
    start_value(json, key);
    fputc(bracket, json->stream);
    json->depth++;
    json->after_value = false;
}

static void end(fg_json *json, char bracket) {
    json->depth--;
    if (json->after_value && json->depth < json->indented_depth)
        fprintf(json->stream, "\n%*s", 2 * json->depth, "");
    fputc(bracket, json->stream);
    json->after_value = json->depth > 0;
    if (json->depth == 0)
        fputc('\n', json->stream);
}

void fg_json_begin_object(fg_json *json, const char *key) {
    begin(json, key, '{');
}

void fg_json_end_object(fg_json *json) {
    end(json, '}');
}

void fg_json_begin_array(fg_json *json, const char *key) {
    begin(json, key, '[');
}

void fg_json_end_array(fg_json *json) {
    end(json, ']');
}

void fg_json_string(fg_json *json, const char *key, const char *value) {
    start_value(json, key);
    if (value)
        write_quoted(json->stream, value);
    else
        fputs("null", json->stream);
}

void fg_json_integer(fg_json *json, const char *key, uint64_t value) {
    start_value(json, key);
    fprintf(json->stream, "%" PRIu64, value);
}

void fg_json_number(fg_json *json, const char *key, double value) {
    start_value(json, key);
    if (isfinite(value))
        fprintf(json->stream, "%.12g", value);
    else
        fputs("null", json->stream);
}

void fg_json_boolean(fg_json *json, const char *key, bool value) {
    start_value(json, key);
    fputs(value ? "true" : "false", json->stream);
}
