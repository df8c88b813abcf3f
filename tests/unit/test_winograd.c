/* Winograd's plan, without a GPU: its products, taken in their order, make the convolution, and its strips
 * cover every position. */
#include "check.h"
#include "cuda/winograd.h"

enum {
    MAX_DEPTH = 320,
    MAX_TAPS_X = 5,
    MAX_SIDE = 40,
    IMAGES = 8,
};

typedef struct {
    fg_columns columns;
    fg_winograd_plan plan;
} layer;

/* An even kernel is transposed. */
static layer layer_of(int height, int width, int depth, int kernel_y, int kernel_x, int planes) {
    int stride = kernel_y % 2 ? 1 : 2;
    fg_conv conv = {{height, width, depth},
                    {height * stride, width * stride, 128},
                    {kernel_y, stride, 1, (kernel_y - 1) / 2},
                    {kernel_x, stride, 1, (kernel_x - 1) / 2},
                    1,
                    stride == 2};
    fg_columns columns = fg_columns_of(&conv, true);
    fg_patch_plan direct = fg_patch_plan_of(&conv, &columns);
    return (layer){columns, fg_winograd_plan_of(&conv, &columns, &direct, planes)};
}

typedef struct {
    double inputs[FG_WINOGRAD_MAX_TAPS + 1], weights[FG_WINOGRAD_MAX_TAPS];
} column;

/* Adds a product to y0 and y1. Whether it is inner or outer follows from its place alone, as in the kernel.
 */
static void add_product(const column *own, fg_winograd_product product, int taps, bool outer, int second,
                        double *y) {
    const double *d = own->inputs;
    double weight = 0;
    for (int tap = 0; tap < taps; tap++)
        weight += product.shares[tap] * own->weights[tap];
    if (outer) {
        y[second] += weight * (d[second] - d[second + taps - 1]);
    } else if (taps == 3 && second) {
        y[0] += weight * (d[1] - d[2]) / 2;
        y[1] -= weight * (d[1] - d[2]) / 2;
    } else {
        y[0] += weight * (taps == 3 ? d[1] + d[2] : d[1]);
        y[1] += weight * (taps == 3 ? d[1] + d[2] : d[1]);
    }
}

/* Of two planes, each takes half of the weights here. */
static void check_products(int depth, int kernel_y, int kernel_x, int planes) {
    static column columns[MAX_TAPS_X][MAX_DEPTH / FG_WINOGRAD_STEP];
    layer own = layer_of(32, 32, depth, kernel_y, kernel_x, planes);
    int taps = own.plan.taps, taps_x = own.columns.x[0].count, steps = FG_PATCH_CHANNELS / FG_WINOGRAD_STEP;
    CHECK(taps == own.columns.y[0].count, "a kernel of %dx%d has no plan", kernel_y, kernel_x);
    double expected[2] = {0}, found[2] = {0};
    for (int i = 0; i < taps_x * depth / FG_WINOGRAD_STEP; i++) {
        column *at = &columns[i % taps_x][i / taps_x];
        for (int y = 0; y <= taps; y++)
            at->inputs[y] = (double)random_below(100);
        for (int tap = 0; tap < taps; tap++) {
            at->weights[tap] = (double)random_below(100);
            expected[0] += at->weights[tap] * at->inputs[tap];
            expected[1] += at->weights[tap] * at->inputs[tap + 1];
        }
    }
    int index = 0;
    for (int half = 0; half < 2 * planes * depth / FG_PATCH_CHANNELS; half++) {
        bool outer = (half + 1) / 2 % 2, across = !outer && taps == 2;
        for (int i = 0; i < (across ? 1 : taps_x) * steps * 2; i++, index++) {
            int tap_x = across ? i % 2 : i / 2 / steps, step = half / 2 * steps + i / 2 % steps;
            fg_winograd_product product = fg_winograd_product_at(&own.columns, planes, index);
            CHECK(product.tap_x == tap_x && product.first_channel == step / planes * FG_WINOGRAD_STEP &&
                      product.plane == step % planes,
                  "product %d has the weights of another input", index);
            add_product(&columns[tap_x][step / planes], product, taps, outer, i % 2, found);
        }
    }
    CHECK(index == own.plan.block_products, "%d products (expected %d)", own.plan.block_products, index);
    CHECK(found[0] / planes == expected[0] && found[1] / planes == expected[1], "depth %d, kernel %dx%d",
          depth, kernel_y, kernel_x);
}

/* Returns whether there is a plan. */
static bool check_strips(int height, int width, int kernel) {
    layer own = layer_of(height, width, 128, kernel, kernel, 1);
    const fg_patch_tiling *tiling = &own.plan.tiling;
    if (!own.plan.taps)
        return false;
    bool seen[IMAGES][MAX_SIDE][MAX_SIDE] = {0};
    int halo = own.plan.taps - 1, pixels = tiling->images * tiling->patch_height * tiling->patch_width;
    for (int row = 0; row < FG_PATCH_ROWS; row++) {
        fg_position at = fg_patch_row(tiling, row), top = fg_patch_row(tiling, row % 64 / 16 * 16 + row % 8);
        CHECK(at.image < tiling->images && at.y < tiling->height && at.x < tiling->width &&
                  !seen[at.image][at.y][at.x],
              "row %d is outside its tile, or repeats another", row);
        CHECK(at.image == top.image && at.x == top.x && at.y == top.y + row / 64 + row % 16 / 8 * 2,
              "row %d is not in its strip", row);
        CHECK(fg_patch_pixel(tiling, (fg_position){at.image, at.y + halo, at.x + halo}) < pixels,
              "row %d leaves the patch", row);
        seen[at.image][at.y][at.x] = true;
    }
    CHECK(pixels <= FG_MAX_PATCH_PIXELS && tiling->images * tiling->height * tiling->width == FG_PATCH_ROWS &&
              tiling->tiles_y * tiling->height >= height && tiling->tiles_x * tiling->width >= width,
          "the tiles of %dx%d", height, width);
    return true;
}

int main(void) {
    for (int planes = 1; planes <= 2; planes++)
        for (int depth = 128 / planes; depth <= MAX_DEPTH; depth += FG_PATCH_CHANNELS / planes) {
            check_products(depth, 3, 3, planes);
            check_products(depth, 3, 1, planes);
            check_products(depth, 3, 5, planes);
            check_products(depth, 4, 4, planes);
            check_products(depth, 6, 6, planes);
        }
    for (int round = 0; round < 300; round++)
        check_strips(1 + (int)random_below(MAX_SIDE), 1 + (int)random_below(MAX_SIDE),
                     3 + (int)random_below(2));
    CHECK(check_strips(4, 4, 4) && check_strips(8, 8, 3) && check_strips(8, 16, 3) && check_strips(16, 16, 3),
          "a usual map has no plan");
    CHECK(!layer_of(32, 32, 160, 3, 3, 1).plan.taps && !layer_of(32, 32, 128, 5, 5, 2).plan.taps &&
              !check_strips(1, 40, 3),
          "a layer that does not suit has a plan");
    return 0;
}
