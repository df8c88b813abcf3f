/* The tiles of conv_patch_sm90, without a GPU: they cover every position, and each row's taps read the pixels
 * that they should, inside the patch. */
#include "check.h"
#include "cuda/columns.h"

enum {
    MAX_SIDE = 70,
    IMAGES = 64,
};

static void cover(const fg_patch_tiling *tiling, int halo, uint64_t images[MAX_SIDE][MAX_SIDE]) {
    CHECK(tiling->images * tiling->patch_height * tiling->patch_width <= FG_MAX_PATCH_PIXELS, "too large");
    for (int row = 0; row < FG_PATCH_ROWS; row++) {
        fg_position at = fg_patch_row(tiling, row);
        if (at.image < 0)
            continue;
        int read = row / 64 * tiling->half_stride + row % 64 / 8 * tiling->group_stride + row % 8;
        CHECK(read == fg_patch_pixel(tiling, at), "row %d reads pixel %d", row, read);
        CHECK(at.y + halo < tiling->patch_height && at.x + halo < tiling->patch_width,
              "row %d leaves the patch", row);
        for (int tile = 0; tile < tiling->tiles_y * tiling->tiles_x; tile++) {
            int y = tiling->first_y + tile / tiling->tiles_x * tiling->height + at.y;
            int x = tiling->first_x + tile % tiling->tiles_x * tiling->width + at.x;
            for (int image = at.image; image < IMAGES && y < MAX_SIDE && x < MAX_SIDE;
                 image += tiling->images)
                images[y][x] |= (uint64_t)1 << image;
        }
    }
}

static fg_patch_plan check_plan(int height, int width, int kernel, bool transposed) {
    int stride = transposed ? 2 : 1, pad = transposed ? 0 : kernel / 2;
    fg_window window = {kernel, stride, 1, pad};
    fg_conv conv = {{height, width, 64}, {height * stride, width * stride, 64}, window, window, 1,
                    transposed};
    fg_columns columns = fg_columns_of(&conv, true);
    fg_patch_plan plan = fg_patch_plan_of(&conv, &columns);
    uint64_t images[MAX_SIDE][MAX_SIDE] = {0};
    for (int i = 0; i < plan.count; i++)
        cover(&plan.tilings[i], (kernel - 1) / stride, images);
    for (int i = 0; i < height * width; i++)
        CHECK(images[i / width][i % width] == UINT64_MAX, "%dx%d, kernel %d: position %d", height, width,
              kernel, i);
    return plan;
}

int main(void) {
    for (int round = 0; round < 600; round++)
        check_plan(1 + (int)random_below(round % 2 ? MAX_SIDE : 9),
                   1 + (int)random_below(round % 3 ? MAX_SIDE : 9), 1 + (int)random_below(5),
                   random_below(2));
    CHECK(check_plan(65, 65, 3, true).count == 3, "StyleGAN2's edges have no tiles of their own");
    CHECK(check_plan(4, 4, 4, true).tilings[0].pixel_stride > 1, "a small map's tiles are not across images");
    return 0;
}
