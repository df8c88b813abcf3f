/* Shapes, and other short lists of integers. */
#ifndef FG_IMPORT_TRACE_LIST_H
#define FG_IMPORT_TRACE_LIST_H

#include "graph/model.h"

/* Pads have two entries for each axis. */
typedef struct {
    int count;
    int64_t at[2 * FG_MAX_AXES];
} fg_list;

typedef struct {
    char text[128];
} fg_list_text;

/* For messages: fg_list_format(list).text is "[1, 3, 64, 64]". */
fg_list_text fg_list_format(fg_list list);

/* The product of entries `first` to `end` - 1 of a checked shape. */
int64_t fg_list_product(fg_list shape, int first, int end);

bool fg_list_equal(fg_list a, fg_list b);
bool fg_list_contains(fg_list list, int64_t value);

/* 0, 1, 2 and so on. */
fg_list fg_list_range(int count);

/* A full list stays as it is, and is too long for a shape. */
fg_list fg_list_insert(fg_list list, int position, int64_t value);
fg_list fg_list_remove(fg_list list, int position);

/* The order of axes that undoes this one. */
fg_list fg_list_inverse(fg_list order);

/* Checks a shape's rank, signs and size. */
fg_status fg_list_check_shape(fg_list shape, fg_error *error);

#endif
