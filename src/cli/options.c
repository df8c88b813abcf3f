/* Reads a command's words by the table of options. */
#include "cli/options.h"
#include "shared/portable.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool is_named(const char *name, const char *word, size_t length) {
    return name && strlen(name) == length && strncmp(name, word, length) == 0;
}

static const fg_option *find_option(const char *word, size_t length) {
    for (const fg_option *const *table = fg_option_tables; *table; table++)
        for (const fg_option *option = *table; option->name; option++)
            if (is_named(option->name, word, length) || is_named(option->short_name, word, length))
                return option;
    return NULL;
}

bool fg_option_given(const fg_options *options, const char *name) {
    for (int i = 0; i < options->given_count; i++)
        if (strcmp(options->given[i]->name, name) == 0)
            return true;
    return false;
}

/* Both readers take one number that ends at `end`, and step past that. */
static bool read_whole(const fg_option *option, const char **text, char end, uint64_t *value) {
    char *rest = NULL;
    if (!isdigit((unsigned char)**text))
        return false;
    errno = 0;
    *value = strtoull(*text, &rest, 10);
    *text = rest + 1;
    return errno == 0 && *rest == end && *value >= option->min && *value <= option->max;
}

static bool read_real(const char **text, char end, double *value) {
    char *rest = NULL;
    *value = strtod(*text, &rest);
    bool valid = rest != *text && *rest == end && isfinite((float)*value);
    *text = rest + 1;
    return valid;
}

static bool read_ints(const fg_option *option, const char *text, int count, int *values) {
    for (int i = 0; i < count; i++) {
        uint64_t value = 0;
        if (!read_whole(option, &text, i + 1 < count ? ',' : '\0', &value))
            return false;
        values[i] = (int)value;
    }
    return true;
}

static fg_status add_word(fg_words *list, const char *word, fg_error *error) {
    if (list->count == FG_MAX_WORDS)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: too many files (expected at most %d)", word, FG_MAX_WORDS);
    list->words[list->count++] = word;
    return FG_OK;
}

static bool store(const fg_option *option, const char *text, void *field) {
    double *reals = field;
    switch (option->kind) {
    case FG_OPTION_CHOICE:
        return (*(int *)field = fg_word_position(option->value, text)) >= 0;
    case FG_OPTION_INT:
        return read_ints(option, text, 1, field);
    case FG_OPTION_SHAPE:
        return read_ints(option, text, 3, field);
    case FG_OPTION_UINT64:
        return read_whole(option, &text, '\0', field);
    case FG_OPTION_REAL:
        return read_real(&text, '\0', reals) && reals[0] >= 0;
    case FG_OPTION_RANGE:
        return read_real(&text, ',', reals) && read_real(&text, '\0', reals + 1) &&
               (float)reals[0] < (float)reals[1];
    case FG_OPTION_CUSTOM:
        return option->parse(text, field);
    default:
        *(const char **)field = text;
        return true;
    }
}

static fg_status refuse_value(const fg_option *option, const char *text, fg_error *error) {
    fg_error expected;
    if (option->kind == FG_OPTION_INT || option->kind == FG_OPTION_UINT64)
        fg_error_set(&expected, "a whole number from %" PRIu64 " to %" PRIu64, option->min, option->max);
    else if (option->kind == FG_OPTION_REAL)
        fg_error_set(&expected, "a number, 0 or more");
    else if (option->kind == FG_OPTION_RANGE)
        fg_error_set(&expected, "two numbers, the lower first, as in 0,255");
    else
        fg_error_set(&expected, "%s", option->value);
    return FG_FAIL(error, FG_BAD_INPUT, "%s: found '%s' (expected %s)", option->name, text, expected.message);
}

/* `text` is NULL where the option has no value. */
static fg_status apply(const fg_option *option, const char *text, fg_options *options, fg_error *error) {
    void *field = (char *)options + option->field;
    if (!fg_option_given(options, option->name) && options->given_count < FG_MAX_OPTIONS)
        options->given[options->given_count++] = option;
    if (option->kind == FG_OPTION_FLAG) {
        *(bool *)field = true;
        return text ? FG_FAIL(error, FG_BAD_INPUT, "%s: takes no value, found '%s'", option->name, text)
                    : FG_OK;
    }
    if (!text || !*text)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: needs a value (%s)", option->name, option->value);
    if (option->kind == FG_OPTION_WORDS)
        return add_word(field, text, error);
    return store(option, text, field) ? FG_OK : refuse_value(option, text, error);
}

fg_status fg_options_parse(unsigned command, int word_count, char **words, fg_options *options,
                           fg_error *error) {
    *options = (fg_options){
        .job = {.input = fg_input_defaults, .output = fg_output_defaults, .device.names = "auto"},
        .seconds = 1,
        .check = 16,
        .tolerance = 1e-3};
    bool only_operands = false;
    for (int i = 0; i < word_count; i++) {
        const char *word = words[i];
        if (only_operands || word[0] != '-' || word[1] == '\0') {
            FG_TRY(add_word(&options->operands, word, error));
            continue;
        }
        only_operands = strcmp(word, "--") == 0;
        if (only_operands)
            continue;
        size_t length = strcspn(word, "=");
        const fg_option *option = find_option(word, length);
        if (!option || !(option->commands & command))
            return FG_FAIL(error, FG_BAD_INPUT, "%.*s: %s (--help lists the options)", (int)length, word,
                           option ? "not an option of this command" : "unknown option");
        const char *text = word[length] ? word + length + 1 : NULL;
        if (!text && option->kind != FG_OPTION_FLAG && i + 1 < word_count &&
            strncmp(words[i + 1], "--", 2) != 0)
            text = words[++i];
        FG_TRY(apply(option, text, options, error));
    }
    if (!fg_option_given(options, "--quantize") && fg_sampler_truncates(&options->job.input.sampler))
        options->job.output.quantize = FG_QUANTIZE_TRUNCATE;
    return FG_OK;
}
