/* The memory planner: buffers that are in use at one step never overlap, and others share their bytes. */
#include "backend/memory_plan.h"
#include "check.h"

enum {
    MAX_BUFFERS = 40,
    STEPS = 20,
    ALIGNMENT = 64,
};

static size_t plan(fg_live_range *buffers, size_t count) {
    size_t total = SIZE_MAX;
    CHECK(fg_plan_memory(buffers, count, &total), "out of memory");
    for (const fg_live_range *a = buffers; a < buffers + count; a++) {
        CHECK(a->offset + a->bytes <= total && a->offset % ALIGNMENT == 0, "%zu bytes at %zu of %zu",
              a->bytes, a->offset, total);
        for (const fg_live_range *b = buffers; b < a; b++)
            CHECK(!a->bytes || !b->bytes || a->last < b->first || b->last < a->first ||
                      a->offset + a->bytes <= b->offset || b->offset + b->bytes <= a->offset,
                  "buffers %td and %td overlap", a - buffers, b - buffers);
    }
    return total;
}

static void test_chain_needs_two_buffers(void) {
    fg_live_range buffers[MAX_BUFFERS];
    for (int i = 0; i < MAX_BUFFERS; i++)
        buffers[i] = (fg_live_range){.bytes = ALIGNMENT, .first = i, .last = i + 1};
    size_t total = plan(buffers, MAX_BUFFERS);
    CHECK(total == (size_t)2 * ALIGNMENT, "%zu bytes", total);
}

static void test_small_buffers_fill_the_place_of_a_large_one(void) {
    fg_live_range buffers[] = {{128, 2, 3, 0}, {512, 0, 3, 0}, {1024, 0, 1, 0}, {896, 3, 3, 0}};
    size_t total = plan(buffers, 4);
    CHECK(total == 1024 + 512, "%zu bytes", total);
}

static void test_random_ranges(void) {
    for (int round = 0; round < 2000; round++) {
        fg_live_range buffers[MAX_BUFFERS];
        size_t count = random_below(MAX_BUFFERS), sum = 0;
        for (size_t i = 0; i < count; i++) {
            int first = (int)random_below(STEPS);
            buffers[i] =
                (fg_live_range){(size_t)ALIGNMENT * random_below(9), first, first + (int)random_below(5), 0};
            sum += buffers[i].bytes;
        }
        size_t total = plan(buffers, count);
        CHECK(total <= sum, "%zu bytes for buffers of %zu", total, sum);
    }
}

int main(void) {
    test_chain_needs_two_buffers();
    test_small_buffers_fill_the_place_of_a_large_one();
    test_random_ranges();
    return 0;
}
