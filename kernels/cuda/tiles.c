#include "cuda/tiles.h"

#include "cuda/phases.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_KERNEL = 7,
    MAX_SLABS = FG_TILE_UNITS * MAX_KERNEL * FG_TILE_MAX_SHIFTS,
    MAX_PIXELS = 32, /* a shift must skip whole groups of eight columns */

    /* The cost model, in clocks of one multiprocessor for 64 input channels. */
    TAP_CLOCKS = 512,
    TAP_BYTES = FG_TILE_CHANNELS * FG_TILE_CHANNELS * 2,
    L2_BYTES_PER_CLOCK = 48,

    /* Tiles are sorted by cost only within this much input, which then stays in L2. */
    WINDOW_BYTES = 8 << 20,
};

typedef struct {
    const fg_conv *conv;
    fg_axis y, x;
    int pixels, halo;
    int channel_blocks, unit_count;
} tiling;

typedef struct {
    int pair, clocks;
} pair_cost;

typedef struct {
    int64_t clocks;
    int block;
} block_load;

static int column_halo(fg_axis x) {
    int highest = fg_axis_lowest_offset(x);
    for (int phase = 0; phase < x.phases; phase++)
        for (int tap = fg_phase_next_tap(x, phase, 0); tap < x.window.kernel;
             tap = fg_phase_next_tap(x, phase, tap + 1))
            highest = FG_MAX(highest, fg_phase_offset(x, phase, tap));
    return highest - fg_axis_lowest_offset(x);
}

/* The kernel starts a sum with its first product, so every output needs one. */
static bool reaches_every_output(const fg_conv *conv, fg_axis axis) {
    for (int out = 0; out < axis.out; out++) {
        int tap = 0;
        while (tap < axis.window.kernel &&
               fg_window_source(conv->transposed, axis.window, axis.in, out, tap) < 0)
            tap++;
        if (tap == axis.window.kernel)
            return false;
    }
    return true;
}

const char *fg_tiles_decline(const fg_conv *conv) {
    fg_axis x = fg_axis_x(conv);
    if (x.step != 1 || x.phases > FG_TILE_MAX_PHASES)
        return "needs a stride of 1, or of 2 if transposed";
    if (conv->y.kernel > MAX_KERNEL || column_halo(x) >= FG_TILE_MAX_SHIFTS)
        return "needs a smaller kernel";
    if (x.out < x.phases || !reaches_every_output(conv, x) || !reaches_every_output(conv, fg_axis_y(conv)))
        return "needs an input under every output";
    return NULL;
}

static tiling tiling_of(const fg_conv *conv, int pixels) {
    tiling t = {.conv = conv, .y = fg_axis_y(conv), .x = fg_axis_x(conv), .pixels = pixels};
    t.halo = pixels == 1 ? 0 : column_halo(t.x);
    t.channel_blocks = FG_CEIL_DIV(conv->out.channels, FG_TILE_CHANNELS);
    t.unit_count = FG_CEIL_DIV(fg_phase_size(t.x, 0), pixels) * t.y.out * t.x.phases * t.channel_blocks;
    return t;
}

/* Neighbours in this order share the most input: channel blocks, then phases, then rows. The partner of a
 * last odd unit lies below the map. */
static fg_unit unit_at(const tiling *t, int index) {
    if (index >= t->unit_count)
        return (fg_unit){.y = t->y.out};
    int slot = index / t->channel_blocks;
    return (fg_unit){
        .channel = index % t->channel_blocks * FG_TILE_CHANNELS,
        .phase = slot % t->x.phases,
        .y = slot / t->x.phases % t->y.out,
        .x = slot / t->x.phases / t->y.out * t->pixels,
    };
}

/* Finds or inserts the slab, keeping them sorted by position. */
static fg_slab *slab_at(fg_slab *slabs, int32_t *count, int y, int x) {
    int at = 0;
    while (at < *count && (slabs[at].y < y || (slabs[at].y == y && slabs[at].x < x)))
        at++;
    if (at == *count || slabs[at].y != y || slabs[at].x != x) {
        memmove(slabs + at + 1, slabs + at, (size_t)(*count - at) * sizeof *slabs);
        slabs[at] = (fg_slab){.y = y, .x = x};
        ++*count;
    }
    return &slabs[at];
}

/* Adds the unit's taps to the pair's slabs, leaving out those that see only padding. */
static void add_taps(const tiling *t, fg_unit_pair *pair, int side, fg_slab *slabs) {
    fg_unit unit = pair->units[side];
    if (unit.y == t->y.out || unit.x >= fg_phase_size(t->x, unit.phase))
        return;
    for (int ky = 0; ky < t->y.window.kernel; ky++) {
        int y = fg_window_source(t->conv->transposed, t->y.window, t->y.in, unit.y, ky);
        for (int kx = fg_phase_next_tap(t->x, unit.phase, 0); y >= 0 && kx < t->x.window.kernel;
             kx = fg_phase_next_tap(t->x, unit.phase, kx + 1)) {
            int x = unit.x + fg_phase_offset(t->x, unit.phase, kx);
            if (x + t->pixels <= 0 || x >= t->x.in)
                continue;
            int start = t->pixels == 1 ? x : unit.x + fg_axis_lowest_offset(t->x);
            fg_slab *slab = slab_at(slabs, &pair->slab_count, y, start);
            slab->shifts[side] |= (uint8_t)(1 << (x - start));
            slab->taps[side][x - start] = (uint8_t)(ky * t->x.window.kernel + kx);
        }
    }
}

static fg_unit_pair pair_at(const tiling *t, int index, fg_slab slabs[MAX_SLABS]) {
    fg_unit_pair pair = {0};
    for (int side = 0; side < FG_TILE_UNITS; side++) {
        pair.units[side] = unit_at(t, index * FG_TILE_UNITS + side);
        add_taps(t, &pair, side, slabs);
    }
    return pair;
}

static int pair_clocks(const tiling *t, const fg_slab *slabs, int slab_count) {
    int taps = 0;
    for (int i = 0; i < slab_count; i++)
        for (int side = 0; side < FG_TILE_UNITS; side++)
            taps += __builtin_popcount(slabs[i].shifts[side]);
    int bytes = slab_count * fg_slab_bytes(t->pixels, t->halo) + taps * TAP_BYTES;
    return FG_MAX(FG_MAX(taps, 1) * TAP_CLOCKS, bytes / L2_BYTES_PER_CLOCK);
}

int fg_tiles_choose_pixels(const fg_conv *conv) {
    fg_slab slabs[MAX_SLABS] = {0};
    int best = 1;
    int64_t best_clocks = INT64_MAX;
    for (int pixels = 1; pixels <= MAX_PIXELS; pixels *= 2) {
        tiling t = tiling_of(conv, pixels);
        if (fg_slab_bytes(pixels, t.halo) > FG_TILE_MAX_SLAB_BYTES)
            continue;
        int64_t clocks = 0;
        for (int i = 0; i < FG_CEIL_DIV(t.unit_count, FG_TILE_UNITS); i++) {
            fg_unit_pair pair = pair_at(&t, i, slabs);
            clocks += (int64_t)pixels * pair_clocks(&t, slabs, pair.slab_count);
        }
        if (clocks <= best_clocks) {
            best = pixels;
            best_clocks = clocks;
        }
    }
    return best;
}

static int dearest_first(const void *left, const void *right) {
    const pair_cost *a = left;
    const pair_cost *b = right;
    return a->clocks != b->clocks ? b->clocks - a->clocks : a->pair - b->pair;
}

/* Gives the work to the least loaded block, which is at the top of the heap. */
static int assign(block_load *heap, int count, int clocks) {
    block_load loaded = {heap[0].clocks + clocks, heap[0].block};
    int at = 0;
    for (int child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1].clocks < heap[child].clocks;
        if (heap[child].clocks >= loaded.clocks)
            break;
        heap[at] = heap[child];
    }
    heap[at] = loaded;
    return loaded.block;
}

/* List scheduling, window by window, so that the tiles of a shorter batch are balanced too. With `tiles` NULL
 * it only advances `cursors`, which counts each block's tiles. */
static void deal(const tiling *t, const pair_cost *costs, int pair_count, int batch, block_load *heap,
                 int block_count, int32_t *cursors, fg_tile *tiles) {
    int images = FG_TILE_COLUMNS / t->pixels;
    size_t group_bytes = (size_t)images * fg_shape_size(t->conv->in) * 2;
    int window = (int)FG_MAX(WINDOW_BYTES / group_bytes, 1) * images;
    for (int block = 0; block < block_count; block++)
        heap[block] = (block_load){0, block};
    for (int first = 0; first < batch; first += window)
        for (int i = 0; i < pair_count; i++)
            for (int image = first; image < FG_MIN(first + window, batch); image += images) {
                int32_t at = cursors[assign(heap, block_count, costs[i].clocks)]++;
                if (tiles)
                    tiles[at] = (fg_tile){costs[i].pair, image};
            }
}

bool fg_tiles_plan(const fg_conv *conv, int pixels, int batch, int block_count, fg_tile_plan *plan) {
    tiling t = tiling_of(conv, pixels);
    int pair_count = FG_CEIL_DIV(t.unit_count, FG_TILE_UNITS);
    size_t tile_count = (size_t)pair_count * (size_t)FG_CEIL_DIV(batch, FG_TILE_COLUMNS / pixels);
    size_t slab_count = 0;
    fg_slab found[MAX_SLABS] = {0};
    for (int i = 0; i < pair_count; i++)
        slab_count += (size_t)pair_at(&t, i, found).slab_count;

    size_t bytes = (size_t)(block_count + 1) * sizeof(int32_t) + tile_count * sizeof(fg_tile) +
                   (size_t)pair_count * sizeof(fg_unit_pair) + slab_count * sizeof(fg_slab);
    int32_t *starts = calloc(1, bytes);
    pair_cost *costs = malloc((size_t)pair_count * sizeof *costs);
    block_load *heap = malloc((size_t)block_count * sizeof *heap);
    *plan = (fg_tile_plan){.pixels = pixels, .halo = t.halo, .block_count = block_count, .bytes = bytes};
    if (!starts || !costs || !heap) {
        free(starts);
        goto done;
    }
    fg_tile *tiles = (fg_tile *)(starts + block_count + 1);
    fg_unit_pair *pairs = (fg_unit_pair *)(tiles + tile_count);
    fg_slab *slabs = (fg_slab *)(pairs + pair_count);

    for (int i = 0, used = 0; i < pair_count; used += pairs[i++].slab_count) {
        pairs[i] = pair_at(&t, i, found);
        pairs[i].first_slab = used;
        memcpy(slabs + used, found, (size_t)pairs[i].slab_count * sizeof *slabs);
        costs[i] = (pair_cost){i, pair_clocks(&t, found, pairs[i].slab_count)};
    }
    qsort(costs, (size_t)pair_count, sizeof *costs, dearest_first);

    /* Count, turn the counts into starts one position along, and fill: that moves each to its block's end. */
    deal(&t, costs, pair_count, batch, heap, block_count, starts + 1, NULL);
    for (int block = 0, total = 0; block < block_count; block++) {
        int32_t count = starts[block + 1];
        starts[block + 1] = total;
        total += count;
    }
    deal(&t, costs, pair_count, batch, heap, block_count, starts + 1, tiles);
    plan->starts = starts;
    plan->tiles = tiles;
    plan->pairs = pairs;
    plan->slabs = slabs;
done:
    free(costs);
    free(heap);
    return plan->starts != NULL;
}

void fg_tiles_free(fg_tile_plan *plan) {
    free((void *)plan->starts);
    plan->starts = NULL;
}

fg_tile_plan fg_tiles_moved(fg_tile_plan plan, const void *copy) {
    const char *from = (const char *)plan.starts;
    const char *to = copy;
    plan.tiles = (const fg_tile *)(to + ((const char *)plan.tiles - from));
    plan.pairs = (const fg_unit_pair *)(to + ((const char *)plan.pairs - from));
    plan.slabs = (const fg_slab *)(to + ((const char *)plan.slabs - from));
    plan.starts = copy;
    return plan;
}
