#include "metrics/rows.h"

#include "shared/portable.h"

#include <stdlib.h>
#include <string.h>

fg_status fg_feature_rows_add(fg_feature_rows *rows, uint64_t position, const float *values,
                              fg_error *error) {
    if (rows->count == rows->capacity) {
        size_t capacity = FG_MAX(2 * rows->capacity, 64);
        char *records = reallocarray(rows->records, capacity, fg_feature_row_bytes(rows->size));
        if (!records)
            return FG_FAIL(error, FG_FAILURE, "out of memory for the features of %zu images", capacity);
        rows->records = records;
        rows->capacity = capacity;
    }
    fg_feature_row *row = memset(fg_feature_row_at(rows, rows->count++), 0, fg_feature_row_bytes(rows->size));
    row->position = position;
    memcpy(row->values, values, (size_t)rows->size * sizeof *values);
    return FG_OK;
}

static int by_position(const void *one, const void *other) {
    const fg_feature_row *a = one, *b = other;
    return (a->position > b->position) - (a->position < b->position);
}

void fg_feature_rows_sort_by_position(fg_feature_rows *rows) {
    qsort(rows->records, rows->count, fg_feature_row_bytes(rows->size), by_position);
}

static int by_values(const void *one, const void *other, void *size) {
    const fg_feature_row *a = one, *b = other;
    return memcmp(a->values, b->values, (size_t) * (const int *)size * sizeof(float));
}

static void swap_bytes(char *a, char *b, size_t size) {
    for (size_t i = 0; i < size; i++) {
        char kept = a[i];
        a[i] = b[i];
        b[i] = kept;
    }
}

/* Sorting forgets the order of arrival. The shuffle after it parts equal rows, which a model that repeats
 * itself gives. POSIX defines the numbers of erand48. */
void fg_feature_rows_shuffle(fg_feature_rows *rows) {
    size_t bytes = fg_feature_row_bytes(rows->size);
    if (rows->count < 2)
        return;
    qsort_r(rows->records, rows->count, bytes, by_values, &rows->size);
    unsigned short state[3] = {1, 2, 3};
    for (size_t left = rows->count; left > 1; left--)
        swap_bytes(rows->records + (left - 1) * bytes,
                   rows->records + (size_t)(erand48(state) * (double)left) * bytes, bytes);
}
