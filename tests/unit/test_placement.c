/* The rule that gives GPUs to ranks, on the layouts that Slurm makes and on seeded random ones.
 * A layout has a word for each rank of a node, and in it a letter for each GPU that the rank sees. */
#include "cluster/placement.h"

#include <stdio.h>
#include <string.h>

enum {
    MAX_RANKS = 8,
    TEXT_BYTES = 128,
};

/* Writes the GPUs that each rank drives in the same form. */
static bool place(const char *layout, char *placed) {
    fg_gpu_view views[MAX_RANKS] = {0};
    int rank_count = 1;
    for (; *layout; layout++) {
        fg_gpu_view *view = &views[rank_count - 1];
        if (*layout == ' ')
            rank_count++;
        else
            view->uuids[view->count++][15] = (uint8_t)*layout;
    }
    uint64_t shares[MAX_RANKS];
    bool shared = fg_place_gpus(views, rank_count, shares);
    for (int rank = 0; rank < rank_count; rank++) {
        for (int ordinal = 0; ordinal < FG_MAX_DEVICES; ordinal++)
            if (shares[rank] >> ordinal & 1)
                *placed++ = (char)(ordinal < views[rank].count ? views[rank].uuids[ordinal][15] : '!');
        *placed++ = rank + 1 < rank_count ? ' ' : '\0';
    }
    return shared;
}

static const struct {
    const char *name, *layout, *expected;
    bool shared;
} cases[] = {
    {"one rank drives the node", "abcd", "abcd", false},
    {"--gres: not every rank on GPU 0", "abcd abcd abcd abcd", "a b c d", false},
    {"two GPUs a rank", "abcd abcd", "ac bd", false},
    {"GPUs not divisible by ranks", "abcd abcd abcd", "ad b c", false},
    {"--gpus-per-task=1: every GPU is number 0", "a b c d", "a b c d", false},
    {"--gpus-per-task=2", "ab cd", "ab cd", false},
    {"the fuller node of 3 + 1 ranks", "ab ab ab", "a b a", true},
    {"its other node starts at its own first GPU", "cd", "cd", false},
    {"more ranks than GPUs", "ab ab ab ab", "a b a b", true},
    {"mpirun under --gpus-per-task=1", "a a", "a a", true},
    {"the same GPUs in another order", "ab ba", "a b", false},
    {"a rank that sees less comes first", "ab a", "b a", false},
    {"a rank without a GPU", "ab  ab", "a  b", false},
    {"no GPU at all", " ", " ", false},
};

static bool is_fair(const char *layout, const char *placed) {
    for (const char *gpu = layout; *gpu; gpu++)
        if (!strchr(placed, *gpu))
            return false;
    return !strchr(placed, '!') && !strstr(placed, "  ") && placed[0] != ' ' &&
           placed[strlen(placed) - 1] != ' ';
}

static int check_random_layouts(void) {
    uint32_t state = 1;
    for (int trial = 0; trial < 2000; trial++) {
        char layout[TEXT_BYTES];
        char placed[TEXT_BYTES];
        char *end = layout;
        for (int rank = trial % MAX_RANKS; rank >= 0; rank--) {
            state = state * 1664525 + 1013904223;
            for (unsigned gpu = 0, seen = 1 + (state >> 16) % 63; gpu < 6; gpu++)
                if (seen >> gpu & 1)
                    *end++ = (char)('a' + gpu);
            *end++ = rank > 0 ? ' ' : '\0';
        }
        place(layout, placed);
        if (!is_fair(layout, placed))
            return printf("'%s' gave '%s', which leaves out a rank or a GPU\n", layout, placed) != 0;
    }
    return 0;
}

int main(void) {
    int failures = check_random_layouts();
    for (size_t i = 0; i < FG_LENGTH(cases); i++) {
        char placed[TEXT_BYTES];
        bool shared = place(cases[i].layout, placed);
        if (strcmp(placed, cases[i].expected) != 0 || shared != cases[i].shared) {
            printf("%s: found '%s', shared %d (expected '%s')\n", cases[i].name, placed, shared,
                   cases[i].expected);
            failures++;
        }
    }
    return failures > 0;
}
