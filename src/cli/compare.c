/* `facegen compare`: the course's checker, made strict about NaN, counts and short files. */
#include "base/text.h"
#include "cli/commands.h"
#include "cli/compare_reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

typedef struct {
    uint64_t image;
    size_t value;
    float a, b;
} value_pair;

typedef struct {
    uint64_t differing;
    value_pair first, largest;
    double largest_error;
} tally;

/* NaN and infinity agree with nothing, not even themselves. */
static void add_value(tally *sum, value_pair here, double tolerance) {
    double difference = fabs((double)here.a - (double)here.b);
    bool agree = difference == 0 || difference < tolerance || difference < tolerance * fabs((double)here.b);
    if (!agree && sum->differing++ == 0)
        sum->first = here;
    if (!isnan(sum->largest_error) && !(difference <= sum->largest_error)) {
        sum->largest_error = difference;
        sum->largest = here;
    }
}

static void print_position(const fg_result *shaped, value_pair where) {
    printf("image %" PRIu64 ", ", where.image);
    if (shaped->channels) {
        uint64_t pixel = where.value / shaped->channels;
        printf("pixel %" PRIu64 " (row %" PRIu64 ", column %" PRIu64 "), channel %" PRIu64, pixel,
               pixel / shaped->width, pixel % shaped->width, where.value % shaped->channels);
    } else {
        printf("pixel value %zu", where.value);
    }
    printf(": %.7g against %.7g\n", (double)where.a, (double)where.b);
}

static void print_tally(const fg_result *a, const fg_result *b, const tally *sum) {
    const fg_result *shaped = a->is_npy && a->channels ? a : b;
    if (sum->differing) {
        printf("%s and %s differ in %" PRIu64 " of %" PRIu64 " values, first at ",
               fg_printable(a->input.name).text, fg_printable(b->input.name).text, sum->differing,
               a->image_count * a->image_size);
        print_position(shaped, sum->first);
    } else {
        printf("%s and %s are same.\n", fg_printable(a->input.name).text, fg_printable(b->input.name).text);
    }
    printf("Largest error: %.3g%s", sum->largest_error, sum->largest_error == 0 ? "\n" : " at ");
    if (sum->largest_error != 0)
        print_position(shaped, sum->largest);
}

static fg_status compare(fg_result *a, fg_result *b, double tolerance, fg_error *error) {
    if (a->image_count != b->image_count || a->image_size != b->image_size) {
        printf("%s and %s differ: %" PRIu64 " images of %zu values against %" PRIu64 " of %zu\n",
               fg_printable(a->input.name).text, fg_printable(b->input.name).text, a->image_count,
               a->image_size, b->image_count, b->image_size);
        return FG_DIFFERENT;
    }
    tally sum = {0};
    for (uint64_t image = 0; image < a->image_count; image++) {
        FG_TRY(fg_result_next(a, error));
        FG_TRY(fg_result_next(b, error));
        for (size_t i = 0; i < a->image_size; i++)
            add_value(&sum, (value_pair){image, i, a->image[i], b->image[i]}, tolerance);
    }
    print_tally(a, b, &sum);
    return sum.differing ? FG_DIFFERENT : FG_OK;
}

fg_status fg_command_compare(const fg_options *options, fg_error *error) {
    fg_result a = {0}, b = {0};
    fg_status status = fg_result_open(options->operands.words[0], &a, error);
    if (status == FG_OK)
        status = fg_result_open(options->operands.words[1], &b, error);
    if (status == FG_OK)
        status = compare(&a, &b, options->tolerance, error);
    fg_result_close(&a);
    fg_result_close(&b);
    return status;
}
