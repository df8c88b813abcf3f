/* A set of images of one size, from folders, zips, tars, arrays and manifests of shards.
 *
 * Images are read in the order in which they are stored, which is the quick one for an archive. An image's
 * *position* is its place in the order of the names. */
#ifndef FG_IMAGES_IMAGE_SET_H
#define FG_IMAGES_IMAGE_SET_H

#include "base/npy.h"
#include "images/archive.h"
#include "images/picture.h"
#include "shared/layer.h"
#include "shared/pixels.h"

typedef enum {
    FG_PART_FOLDER,
    FG_PART_ARCHIVE,
    FG_PART_NPY,
    FG_PART_NPZ,
    FG_PART_MEMORY,
} fg_part_kind;

typedef struct {
    char *name;        /* the path of a folder's file, or the name in an archive */
    int64_t number;    /* in the archive */
    uint64_t position; /* within the part */
} fg_image_member;

/* One folder, file or array of a set. */
typedef struct {
    fg_part_kind kind;
    char *path;
    uint64_t first, count; /* its images among the set's, as they are stored */
    uint64_t position;     /* of the first of them; the caller may change it */

    fg_image_member *members; /* of a folder or an archive */

    /* Of an array. */
    fg_npy array;
    fg_shape shape;
    bool has_channels_first;
    const char *key;       /* in an npz */
    const uint8_t *memory; /* not owned */
} fg_image_part;

/* Set the first three, and leave the rest zero. */
typedef struct {
    int crop; /* the side of fg_picture_crop; 0: the images must have one size */
    int threads;
    const fg_quantizer *quantizer; /* turns arrays of float32 into bytes; NULL: they are refused */

    fg_image_part *parts;
    size_t part_count;
    uint64_t count;
    fg_shape shape; /* see fg_image_set_measure */

    /* The file that is being read. */
    const fg_image_part *open_part;
    fg_archive archive;
    uint64_t next; /* the part's image that follows in `archive` */

    /* From fg_image_set_unpack. */
    fg_input unpacked;
    uint64_t *offsets; /* of each image's bytes there, and of their end */
} fg_image_set;

/* These list the images, and decode none. Each refuses a source without any. */
fg_status fg_image_set_add(fg_image_set *set, const char *path, fg_error *error);
fg_status fg_image_set_add_memory(fg_image_set *set, const uint8_t *bytes, fg_npy_shape shape,
                                  fg_error *error);

/* The name of the array of images in an npz, or NULL. */
fg_status fg_npz_find_images(const char *path, const char **key, fg_error *error);

/* Of the parts' counts and the images' names: equal where two processes see the same set. */
uint32_t fg_image_set_checksum(const fg_image_set *set);

/* image_reader.c */

/* After the last part has been added: sets `shape` from the first image. */
fg_status fg_image_set_measure(fg_image_set *set, fg_error *error);

/* Gives the images' bytes as floats, [count][height][width][FG_RGB]. It is quickest to go on where the last
 * call ended. */
fg_status fg_image_set_read(fg_image_set *set, uint64_t first, size_t count, float *pixels, fg_error *error);

/* Copies the images of archives to a scratch file, as they are encoded, so that they can be picked. */
fg_status fg_image_set_unpack(fg_image_set *set, fg_error *error);

/* After fg_image_set_unpack: decodes any images, and calls `take` on several threads with each one's index in
 * the list. */
typedef void fg_image_taker(void *context, size_t index, const uint8_t *rgb);
fg_status fg_image_set_pick(const fg_image_set *set, const uint64_t *images, size_t count,
                            fg_image_taker *take, void *context, fg_error *error);

uint64_t fg_image_set_position(const fg_image_set *set, uint64_t image);

void fg_image_set_close(fg_image_set *set);

#endif
