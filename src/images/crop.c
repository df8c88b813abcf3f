/* ADM's preparation of a picture (Dhariwal and Nichol 2021): halve it with a box filter while it is at least
 * twice too large, scale its short side to the size with a bicubic filter, and cut out the middle. The
 * resampling is in fixed point, takes the width first, and gives the bytes of the Pillow that ADM used. */
#include "base/allocate.h"
#include "images/picture.h"
#include "shared/portable.h"

#include <math.h>
#include <string.h>

enum {
    FRACTION_BITS = 22,
};

typedef struct {
    double (*weight)(double distance);
    double radius;
} filter;

static double box_weight(double distance) {
    return distance > -0.5 && distance <= 0.5;
}

/* Keys' cubic with a = -1/2. */
static double cubic_weight(double distance) {
    double d = fabs(distance);
    return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : d < 2 ? (((d - 5) * d + 8) * d - 4) * -0.5 : 0;
}

static const filter box = {box_weight, 0.5}, bicubic = {cubic_weight, 2};

/* An axis goes from `in` to `out` pixels, of which `kept` are made, from `first` on. */
typedef struct {
    int in;
    int64_t out, first;
    int kept;
} axis;

/* Stores the weights of one output pixel. Returns their number, and in `*start` the input of the first. */
static int find_taps(filter kind, axis along, int64_t position, int *start, int32_t *taps) {
    double scale = along.in / (double)along.out, stretch = fmax(scale, 1), narrowing = 1 / stretch;
    double centre = ((double)position + 0.5) * scale, reach = kind.radius * stretch, total = 0;
    *start = FG_MAX((int)(centre - reach + 0.5), 0);
    int count = FG_MIN((int)(centre + reach + 0.5), along.in) - *start;
    for (int i = 0; i < count; i++)
        total += kind.weight((*start + i - centre + 0.5) * narrowing);
    for (int i = 0; i < count; i++)
        taps[i] = (int32_t)lround(kind.weight((*start + i - centre + 0.5) * narrowing) / total *
                                  (1 << FRACTION_BITS));
    return count;
}

/* Resamples the rows, and stores them as columns. Two calls thus do both axes. */
static fg_status resample_rows(fg_picture *picture, filter kind, axis along, fg_error *error) {
    fg_picture turned = {0};
    int32_t *taps = NULL;
    fg_status status = fg_picture_allocate(&turned, (uint64_t)along.kept, (uint64_t)picture->height, error);
    if (status == FG_OK)
        status = FG_ALLOCATE(taps, along.in, "a filter", error);
    uint8_t *to = turned.rgb;
    for (int x = 0; status == FG_OK && x < along.kept; x++) {
        int start, count = find_taps(kind, along, along.first + x, &start, taps);
        for (int y = 0; y < picture->height; y++) {
            const uint8_t *from = picture->rgb + ((size_t)y * (size_t)along.in + (size_t)start) * FG_RGB;
            for (int c = 0; c < FG_RGB; c++) {
                int32_t sum = 1 << (FRACTION_BITS - 1);
                for (int i = 0; i < count; i++)
                    sum += from[i * FG_RGB + c] * taps[i];
                *to++ = (uint8_t)FG_MIN(FG_MAX(sum, 0) >> FRACTION_BITS, UINT8_MAX);
            }
        }
    }
    free(taps);
    free(picture->rgb);
    picture->height = turned.height;
    picture->width = turned.width;
    picture->rgb = turned.rgb;
    return status;
}

static axis halved(int in) {
    return (axis){in, in / 2, 0, in / 2};
}

static axis middle(int in, double scale, int side) {
    int64_t out = llrint(in * scale);
    return (axis){in, out, (out - side) / 2, side};
}

fg_status fg_picture_crop(fg_picture *picture, int side, fg_error *error) {
    while (FG_MIN(picture->height, picture->width) >= 2 * side)
        for (int turn = 0; turn < 2; turn++)
            FG_TRY(resample_rows(picture, box, halved(picture->width), error));
    double scale = (double)side / FG_MIN(picture->height, picture->width);
    for (int turn = 0; turn < 2; turn++)
        FG_TRY(resample_rows(picture, bicubic, middle(picture->width, scale, side), error));
    return FG_OK;
}
