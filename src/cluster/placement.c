/* Divides a node's GPUs among its ranks. */
#include "cluster/placement.h"

#include <string.h>

typedef struct {
    const fg_gpu_view *views;
    int rank_count;
    uint64_t *shares;
} node;

/* The rank's ordinal for the GPU, or -1. */
static int ordinal_of(const fg_gpu_view *view, const uint8_t *uuid) {
    for (int ordinal = 0; ordinal < view->count; ordinal++)
        if (memcmp(view->uuids[ordinal], uuid, sizeof view->uuids[0]) == 0)
            return ordinal;
    return -1;
}

typedef struct {
    int viewers, drivers;
    int neediest; /* the viewer that has fewest GPUs and, among those, sees fewest */
} census;

static census count_ranks(const node *ranks, const uint8_t *uuid) {
    census found = {0, 0, 0};
    int least = 0;
    for (int rank = 0; rank < ranks->rank_count; rank++) {
        int ordinal = ordinal_of(&ranks->views[rank], uuid);
        if (ordinal < 0)
            continue;
        int wealth =
            __builtin_popcountll(ranks->shares[rank]) * (FG_MAX_DEVICES + 1) + ranks->views[rank].count;
        if (found.viewers++ == 0 || wealth < least) {
            least = wealth;
            found.neediest = rank;
        }
        found.drivers += (int)(ranks->shares[rank] >> ordinal & 1);
    }
    return found;
}

/* Gives each GPU without a driver to its neediest viewer, if the filter lets it. */
static void deal(const node *ranks, bool private_only) {
    for (const fg_gpu_view *view = ranks->views; view < ranks->views + ranks->rank_count; view++)
        for (int i = 0; i < view->count; i++) {
            census gpu = count_ranks(ranks, view->uuids[i]);
            int ordinal = ordinal_of(&ranks->views[gpu.neediest], view->uuids[i]);
            if (ordinal >= 0 && gpu.drivers == 0 && (gpu.viewers == 1 || !private_only))
                ranks->shares[gpu.neediest] |= UINT64_C(1) << ordinal;
        }
}

static int least_used(const node *ranks, const fg_gpu_view *view) {
    int best = 0;
    for (int i = 1; i < view->count; i++)
        if (count_ranks(ranks, view->uuids[i]).drivers < count_ranks(ranks, view->uuids[best]).drivers)
            best = i;
    return best;
}

bool fg_place_gpus(const fg_gpu_view *views, int rank_count, uint64_t *shares) {
    node ranks = {views, rank_count, shares};
    memset(shares, 0, (size_t)rank_count * sizeof *shares);
    deal(&ranks, true);
    deal(&ranks, false);
    bool shared = false;
    for (int rank = 0; rank < rank_count; rank++)
        if (shares[rank] == 0 && views[rank].count > 0) {
            shares[rank] = UINT64_C(1) << least_used(&ranks, &views[rank]);
            shared = true;
        }
    return shared;
}
