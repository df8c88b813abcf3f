#include "backend/gpu/batch_size.h"

enum {
    MAX_BATCH = 8192,        /* larger batches are no faster */
    BATCH_BYTES = 192 << 20, /* of images */
    BATCH_VALUES = 1 << 30,  /* of the largest map */
    MIN_BATCH = 64, /* however large the maps: a batch's smallest layers take as long for fewer images */
    ITEM_TILES = 4, /* that a cluster of two multiprocessors multiplies at once in a patch kernel */
};

/* The work of one run of a network on a batch. Each is about a quarter of a second on an H100. */
static const double exact_batch_flops = 6.4e13, fast_batch_flops = 1.28e14;

/* The time of Hopper's convolutions for a batch, in FLOPs, counting the multiprocessors that idle in their
 * last round of tiles. */
static double padded_flops(const fg_gpu_plan *plan, size_t batch) {
    size_t clusters = (size_t)FG_MAX(plan->abilities.multiprocessors / 2, 1);
    double flops = 0;
    for (int i = 0; i < plan->graph->node_count; i++) {
        const fg_kernel_layout *layout = &plan->nodes[i].layout;
        const fg_patch_tiling *tiling =
            layout->packed.winograd.taps ? &layout->packed.winograd.tiling : layout->patches.tilings;
        double images = (double)batch;
        if (plan->nodes[i].kernel == FG_KERNEL_CONV_GEMM_SM90) {
            const fg_columns *columns = &layout->packed.columns;
            int width =
                plan->is_fast && !columns->is_gated ? fg_gemm_half_columns(columns->pitch) : FG_GEMM_COLUMNS;
            size_t pixels = fg_shape_pixels(plan->graph->nodes[i].out),
                   blocks = (size_t)FG_CEIL_DIV(columns->pitch, width);
            size_t items = FG_CEIL_DIV(batch * pixels, FG_GEMM_ITEM_ROWS) * blocks;
            size_t whole_waves = FG_ROUND_UP(items, clusters);
            images = (double)whole_waves * FG_GEMM_ITEM_ROWS / (double)(pixels * blocks);
        } else if (layout->patches.count > 0) {
            size_t image_tiles = (size_t)tiling->tiles_y * (size_t)tiling->tiles_x,
                   blocks = (size_t)layout->packed.columns.block_count;
            size_t items =
                FG_CEIL_DIV(FG_CEIL_DIV(batch, (size_t)tiling->images) * image_tiles, ITEM_TILES) * blocks;
            size_t whole_waves = FG_ROUND_UP(items, clusters);
            images = (double)whole_waves * ITEM_TILES * tiling->images / (double)(image_tiles * blocks);
        }
        flops += images * fg_node_flops(&plan->graph->nodes[i]);
    }
    return flops;
}

size_t fg_gpu_fastest_batch(const fg_gpu_plan *plan, size_t image_bytes) {
    size_t fitting = FG_MIN(
        FG_MIN(BATCH_BYTES / image_bytes, FG_MAX(BATCH_VALUES / plan->largest_map, MIN_BATCH)), MAX_BATCH);
    double flops = plan->is_fast && plan->uses_tensor_cores ? fast_batch_flops : exact_batch_flops;
    double affordable = flops / FG_MAX(fg_network_flops(plan->network), 1);
    if (affordable >= (double)fitting)
        return FG_MAX(fitting, 1);
    /* A batch that work limits has few rounds of tiles, so it matters how full the last one is. */
    size_t most = FG_MAX((size_t)affordable, 1), best = most;
    double least = padded_flops(plan, most) / (double)most;
    for (size_t batch = most - 1; 4 * batch > 3 * most; batch--) {
        double each = padded_flops(plan, batch) / (double)batch;
        if (each < least) {
            least = each;
            best = batch;
        }
    }
    return best;
}
