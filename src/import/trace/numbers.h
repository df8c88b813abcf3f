/* The types of number that a tensor may have. */
#ifndef FG_IMPORT_TRACE_NUMBERS_H
#define FG_IMPORT_TRACE_NUMBERS_H

#include <stdbool.h>

/* The graph computes all of them as float32. Constants are computed in their own type. */
typedef enum {
    FG_NUMBERS_REAL, /* float32, which also stands for the floats of 16 bits */
    FG_NUMBERS_FLOAT64,
    FG_NUMBERS_INTEGER, /* of 64 bits, which are taken never to overflow */
    FG_NUMBERS_INT32,
    FG_NUMBERS_UINT32,
    FG_NUMBERS_INT16,
    FG_NUMBERS_UINT16,
    FG_NUMBERS_INT8,
    FG_NUMBERS_BYTE,
    FG_NUMBERS_BOOLEAN,
} fg_numbers;

typedef struct {
    double lowest, highest;
} fg_number_range;

static inline bool fg_numbers_are_whole(fg_numbers numbers) {
    return numbers != FG_NUMBERS_REAL && numbers != FG_NUMBERS_FLOAT64;
}

fg_number_range fg_numbers_range(fg_numbers numbers);

#endif
