#include "base/json.h"

#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void write_quoted(FILE *stream, const char *value) {
    fputc('"', stream);
    for (const char *text = value; *text;) {
        uint32_t code;
        int length = fg_utf8_decode(text, &code);
        if (length == 0)
            fputs("\\ufffd", stream);
        else if (*text == '"' || *text == '\\')
            fprintf(stream, "\\%c", *text);
        else if (fg_is_control(code))
            fprintf(stream, "\\u%04" PRIx32, code);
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

void fg_json_verbatim(fg_json *json, const char *key, const char *value) {
    start_value(json, key);
    size_t length = strlen(value);
    fwrite(value, 1, length - (length > 0 && value[length - 1] == '\n'), json->stream);
}
