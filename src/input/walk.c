#include "input/walk.h"

#include <math.h>

/* 0 if the two span no plane, which leaves only the straight line between them. */
static double angle_between(const float *from, const float *to, size_t size) {
    double product = 0, from_square = 0, to_square = 0;
    for (size_t i = 0; i < size; i++) {
        product += (double)from[i] * to[i];
        from_square += (double)from[i] * from[i];
        to_square += (double)to[i] * to[i];
    }
    double lengths = sqrt(from_square * to_square);
    return fabs(product) < (1 - 1e-10) * lengths ? acos(product / lengths) : 0;
}

void fg_interpolate(fg_interpolation interpolation, const float *from, const float *to, size_t size,
                    double share, float *values) {
    double angle = interpolation == FG_INTERPOLATION_SPHERICAL ? angle_between(from, to, size) : 0;
    double from_weight = angle > 0 ? sin((1 - share) * angle) / sin(angle) : 1 - share;
    double to_weight = angle > 0 ? sin(share * angle) / sin(angle) : share;
    for (size_t i = 0; i < size; i++)
        values[i] = (float)(from[i] * from_weight + to[i] * to_weight);
}
