#include "graph/access.h"

#include <string.h>

fg_access fg_access_run(int64_t size, int stride) {
    fg_access access = {0};
    fg_access_append(&access, size, stride);
    return access;
}

int64_t fg_access_size(const fg_access *access) {
    int64_t size = 1;
    for (int i = 0; i < access->rank; i++)
        size *= access->sizes[i];
    return size;
}

bool fg_access_append(fg_access *access, int64_t size, int64_t stride) {
    int last = access->rank - 1;
    if (size == 1)
        return true;
    if (last >= 0 && access->strides[last] == size * stride) {
        access->sizes[last] *= (int)size;
        access->strides[last] = (int)stride;
        return true;
    }
    if (access->rank == FG_MAX_ACCESS_RANK)
        return false;
    access->sizes[access->rank] = (int)size;
    access->strides[access->rank++] = (int)stride;
    return true;
}

bool fg_access_extend(fg_access *access, const fg_access *faster) {
    for (int i = 0; i < faster->rank; i++)
        if (!fg_access_append(access, faster->sizes[i], faster->strides[i]))
            return false;
    return true;
}

bool fg_access_equal(const fg_access *a, const fg_access *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

bool fg_access_is_contiguous(const fg_access *access) {
    return access->rank == 0 || (access->rank == 1 && access->strides[0] == 1);
}

bool fg_access_is_uniform(const fg_access *access) {
    return access->rank == 0 || (access->rank == 1 && access->strides[0] == 0);
}

bool fg_access_split(const fg_access *access, int count, const int64_t *sizes, fg_access *parts) {
    int digit = 0;
    int64_t left = access->rank ? access->sizes[0] : 1; /* of that digit, for the axes still to come */
    for (int axis = 0; axis < count; axis++) {
        parts[axis] = (fg_access){0};
        for (int64_t wanted = sizes[axis]; wanted > 1;) {
            int64_t taken = FG_MIN(wanted, left);
            if (digit == access->rank || taken < 1 || FG_MAX(wanted, left) % taken)
                return false;
            wanted /= taken;
            left /= taken;
            fg_access_append(&parts[axis], taken, left * access->strides[digit]);
            if (left == 1 && ++digit < access->rank)
                left = access->sizes[digit];
        }
    }
    return digit == access->rank;
}

void fg_access_bounds(const fg_access *access, int64_t *lowest, int64_t *highest) {
    *lowest = *highest = 0;
    for (int i = 0; i < access->rank; i++)
        *(access->strides[i] < 0 ? lowest : highest) += (int64_t)(access->sizes[i] - 1) * access->strides[i];
}
