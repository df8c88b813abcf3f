#include "import/trace/list.h"

#include <inttypes.h>

fg_list_text fg_list_format(fg_list list) {
    fg_list_text result = {"["};
    for (int i = 0; i < list.count; i++) {
        size_t used = strlen(result.text);
        snprintf(result.text + used, sizeof result.text - 1 - used, "%s%" PRId64, i ? ", " : "", list.at[i]);
    }
    result.text[strlen(result.text)] = ']';
    return result;
}

int64_t fg_list_product(fg_list shape, int first, int end) {
    int64_t product = 1;
    for (int i = first; i < end; i++)
        product *= shape.at[i];
    return product;
}

bool fg_list_equal(fg_list a, fg_list b) {
    return a.count == b.count && memcmp(a.at, b.at, (size_t)a.count * sizeof *a.at) == 0;
}

bool fg_list_contains(fg_list list, int64_t value) {
    for (int i = 0; i < list.count; i++)
        if (list.at[i] == value)
            return true;
    return false;
}

fg_list fg_list_range(int count) {
    fg_list list = {0};
    for (; list.count < count; list.count++)
        list.at[list.count] = list.count;
    return list;
}

fg_list fg_list_insert(fg_list list, int position, int64_t value) {
    if (list.count == FG_LENGTH(list.at))
        return list;
    for (int i = list.count++; i > position; i--)
        list.at[i] = list.at[i - 1];
    list.at[position] = value;
    return list;
}

fg_list fg_list_remove(fg_list list, int position) {
    for (int i = position + 1; i < list.count; i++)
        list.at[i - 1] = list.at[i];
    list.count--;
    return list;
}

fg_list fg_list_inverse(fg_list order) {
    fg_list inverse = {.count = order.count};
    for (int i = 0; i < order.count; i++)
        inverse.at[order.at[i]] = i;
    return inverse;
}

fg_status fg_list_check_shape(fg_list shape, fg_error *error) {
    double extent = 1; /* leaves out empty axes, which would hide the others */
    for (int i = 0; i < shape.count; i++)
        extent *= shape.at[i] < 0 ? INFINITY : (double)FG_MAX(shape.at[i], 1);
    if (shape.count > FG_MAX_AXES || extent > FG_MAX_MAP_SIZE)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "shape %s (expected at most %d axes, none negative, and the limit of %d values)",
                       fg_list_format(shape).text, FG_MAX_AXES, FG_MAX_MAP_SIZE);
    return FG_OK;
}
