/* A set of images as a model's latents, in the order of their names. */
#ifndef FG_IMAGES_IMAGE_ROWS_H
#define FG_IMAGES_IMAGE_ROWS_H

#include "graph/model.h"
#include "images/image_set.h"
#include "input/row_source.h"
#include "output/input_names.h"

enum {
    FG_IMAGE_LAYOUTS = 4, /* RGB and grey, each with the channels first and last */
};

typedef struct {
    fg_image_set set;
    uint64_t *images; /* at each position, the image that is stored there */
    int layout;
    float levels[UINT8_MAX + 1]; /* the value of each byte */
    fg_row_source source;
} fg_image_rows;

/* Lists the images. The struct starts as all zero, and is closed also after a failure. */
fg_status fg_image_rows_open(fg_image_rows *rows, const char *path, int crop, int threads, fg_error *error);

/* The sides of a latent that holds an image in this layout. */
void fg_image_rows_sides(const fg_image_rows *rows, int layout, int sides[3]);

/* Completes `source`, with the bytes 0 and 255 as `low` and `high`. It decodes every image once, so that a
 * damaged one is found before the long work. */
fg_status fg_image_rows_bind(fg_image_rows *rows, const fg_model *model, double low, double high,
                             fg_error *error);

/* Leaves the names empty where some images come from an array. */
fg_status fg_image_rows_names(const fg_image_rows *rows, fg_input_names *names, fg_error *error);

void fg_image_rows_close(fg_image_rows *rows);

#endif
