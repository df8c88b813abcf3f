/* Tells what a path holds, and lists its images. */
#include "images/image_set.h"

#include "base/allocate.h"
#include "base/crc32.h"
#include "images/npz.h"
#include "output/manifest.h"

#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <string.h>

enum {
    MAX_CHANNELS = 4,
};

/* A list doubles whenever its count is a power of two. */
static void *make_room(void *list, uint64_t count, size_t item_bytes) {
    return count & (count - 1) ? list : reallocarray(list, FG_MAX(2 * count, 1), item_bytes);
}

static fg_status start_part(fg_image_set *set, const char *path, fg_image_part **part, fg_error *error) {
    fg_image_part *parts = make_room(set->parts, set->part_count, sizeof *parts);
    set->parts = parts ? parts : set->parts;
    char *copy = parts ? strdup(path) : NULL;
    if (!copy)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the list of images");
    *part = &parts[set->part_count++];
    **part = (fg_image_part){.path = copy, .first = set->count, .position = set->count};
    return FG_OK;
}

/* `within` is the end of `name` that lies inside the part. */
static fg_status add_member(fg_image_part *part, const char *name, const char *within, int64_t number,
                            fg_error *error) {
    fg_name_kind kind = fg_picture_name_kind(within);
    if (kind == FG_NAME_IS_OTHER_FORMAT)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: %s is a picture of another format (expected PNG or JPEG)",
                       part->path, within);
    if (kind == FG_NAME_IS_NO_PICTURE)
        return FG_OK;
    fg_image_member *members = make_room(part->members, part->count, sizeof *members);
    part->members = members ? members : part->members;
    char *copy = members ? strdup(name) : NULL;
    if (!copy)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the list of images");
    members[part->count++] = (fg_image_member){.name = copy, .number = number};
    return FG_OK;
}

static int by_number(const void *one, const void *other) {
    const fg_image_member *a = one, *b = other;
    return (a->number > b->number) - (a->number < b->number);
}

static int by_name(const void *one, const void *other) {
    int order = strcmp(((const fg_image_member *)one)->name, ((const fg_image_member *)other)->name);
    return order ? order : by_number(one, other);
}

static fg_status order_members(fg_image_part *part, fg_error *error) {
    if (part->count == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: holds no PNG or JPEG%s", part->path,
                       part->kind == FG_PART_FOLDER ? " (for a set of shards, name its manifest)" : "");
    qsort(part->members, part->count, sizeof *part->members, by_name);
    for (uint64_t i = 0; i < part->count; i++)
        part->members[i].position = i;
    if (part->kind == FG_PART_ARCHIVE)
        qsort(part->members, part->count, sizeof *part->members, by_number);
    return FG_OK;
}

static fg_status visit_entry(fg_image_part *part, FTS *walk, FTSENT *entry, fg_error *error) {
    int kind = entry->fts_info;
    if (entry->fts_level > 0 && entry->fts_name[0] == '.' && (kind == FTS_D || kind == FTS_DNR))
        return fts_set(walk, entry, FTS_SKIP) == 0 ? FG_OK
                                                   : FG_FAIL(error, FG_FAILURE, "%s", strerror(errno));
    if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: %s", entry->fts_path, strerror(entry->fts_errno));
    if (kind != FTS_F && kind != FTS_SLNONE)
        return FG_OK;
    const char *within = entry->fts_path + strlen(part->path);
    return add_member(part, entry->fts_path, within + (*within == '/'), 0, error);
}

static fg_status list_folder(fg_image_part *part, fg_error *error) {
    part->kind = FG_PART_FOLDER;
    FTS *walk = fts_open((char *[]){part->path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return FG_FAIL(error, FG_FAILURE, "%s: %s", part->path, strerror(errno));
    fg_status status = FG_OK;
    for (FTSENT *entry; status == FG_OK && (entry = fts_read(walk));)
        status = visit_entry(part, walk, entry, error);
    if (status == FG_OK && errno)
        status = FG_FAIL(error, FG_FAILURE, "%s: %s", part->path, strerror(errno));
    fts_close(walk);
    FG_TRY(status);
    return order_members(part, error);
}

static fg_status list_members(fg_image_part *part, fg_archive *archive, fg_error *error) {
    FG_TRY(fg_archive_open(part->path, archive, error));
    for (;;) {
        FG_TRY(fg_archive_next(archive, error));
        if (!archive->name)
            return order_members(part, error);
        uint64_t before = part->count;
        if (!archive->is_folder)
            FG_TRY(add_member(part, archive->name, archive->name, archive->number, error));
        if (part->count > before && archive->is_link)
            return FG_FAIL(error, FG_BAD_INPUT, "%s: %s is a link (expected the picture itself)", part->path,
                           archive->name);
        if (part->count > before && archive->size > FG_MAX_PICTURE_BYTES)
            return FG_FAIL(error, FG_BAD_INPUT, "%s: %s has %" PRIu64 " bytes (the limit is %d)", part->path,
                           archive->name, archive->size, FG_MAX_PICTURE_BYTES);
    }
}

static fg_status describe_array(const fg_image_set *set, fg_image_part *part, fg_error *error) {
    const fg_npy *array = &part->array;
    const uint64_t *sizes = array->shape.sizes;
    bool is_float = array->kind == 'f' && array->item_bytes == sizeof(float) && !array->big_endian;
    if (!(array->kind == 'u' && array->item_bytes == 1) && !(is_float && set->quantizer))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: holds %s of %zu bytes, whose range is not known (expected images of uint8)",
                       part->path, array->kind == 'f' ? "floats" : "integers", array->item_bytes);
    int rank = array->shape.rank;
    part->has_channels_first = rank == 4 && sizes[3] > MAX_CHANNELS;
    const uint64_t *sides = sizes + 1 + part->has_channels_first;
    uint64_t channels = rank == 3 ? 1 : sizes[part->has_channels_first ? 1 : 3];
    char text[FG_NPY_SHAPE_TEXT];
    fg_npy_shape_text(array->shape, text);
    bool is_one_image = rank == 3 && sizes[2] <= MAX_CHANNELS;
    if (rank < 3 || rank > 4 || is_one_image || channels > MAX_CHANNELS || !sizes[0] || !fg_npy_width(array))
        return FG_FAIL(
            error, FG_BAD_INPUT,
            "%s: has shape %s (expected N, H, W, C or N, C, H, W with up to 4 channels, or N, H, W)",
            part->path, text);
    if (array->fortran_order)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: is in Fortran order (save np.ascontiguousarray(images))",
                       part->path);
    if (sides[0] > FG_MAX_PICTURE_PIXELS / sides[1])
        return FG_FAIL(error, FG_BAD_INPUT, "%s: has shape %s (the limit is %d pixels in an image)",
                       part->path, text, FG_MAX_PICTURE_PIXELS);
    part->shape = (fg_shape){(int)sides[0], (int)sides[1], (int)channels};
    part->count = sizes[0];
    return FG_OK;
}

fg_status fg_npz_find_images(const char *path, const char **key, fg_error *error) {
    static const char *const keys[] = {"arr_0", "images", "samples", "x"};
    *key = NULL;
    for (size_t i = 0; i < FG_LENGTH(keys) && !*key; i++) {
        fg_archive archive;
        fg_npy array;
        fg_status status = fg_npz_open(path, keys[i], &archive, &array, error);
        fg_archive_close(&archive);
        FG_TRY(status);
        *key = array.shape.rank ? keys[i] : NULL;
    }
    return FG_OK;
}

static fg_status list_npz(fg_image_set *set, fg_image_part *part, fg_error *error) {
    part->kind = FG_PART_NPZ;
    FG_TRY(fg_npz_find_images(part->path, &part->key, error));
    if (!part->key)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: has no array named arr_0, images, samples or x", part->path);
    FG_TRY(fg_npz_open(part->path, part->key, &set->archive, &part->array, error));
    return describe_array(set, part, error);
}

static fg_status list_file(fg_image_set *set, fg_image_part *part, fg_input *input, fg_error *error) {
    FG_TRY(fg_input_open(part->path, INT64_MAX, input, error));
    if (fg_npy_recognise(input)) {
        part->kind = FG_PART_NPY;
        FG_TRY(fg_npy_read_header(input, &part->array, error));
        return describe_array(set, part, error);
    }
    if (fg_path_ends_with(part->path, ".npz"))
        return list_npz(set, part, error);
    if (fg_picture_name_kind(fg_path_name(part->path)) != FG_NAME_IS_NO_PICTURE)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: is one picture (expected a folder, zip, tar, npy or npz)",
                       part->path);
    part->kind = FG_PART_ARCHIVE;
    return list_members(part, &set->archive, error);
}

static fg_status add_part(fg_image_set *set, const char *path, fg_error *error) {
    struct stat file;
    if (stat(path, &file) != 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: %s", path, strerror(errno));
    if (!S_ISDIR(file.st_mode) && !S_ISREG(file.st_mode))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: is a pipe or a device (expected a file or a folder)", path);
    fg_image_part *part;
    FG_TRY(start_part(set, path, &part, error));
    fg_input input = {0};
    fg_status status = S_ISDIR(file.st_mode) ? list_folder(part, error) : list_file(set, part, &input, error);
    fg_archive_close(&set->archive);
    fg_input_close(&input);
    set->count += part->count;
    return status;
}

static int by_shard(const void *one, const void *other) {
    const fg_manifest_entry *a = one, *b = other;
    return (a->shard > b->shard) - (a->shard < b->shard);
}

static fg_status add_shards(fg_image_set *set, const char *path, fg_stored_manifest *manifest,
                            fg_error *error) {
    FG_TRY(fg_manifest_read(path, manifest, error));
    if (manifest->entry_count == 0 || manifest->entry_count != manifest->shard_count)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: lists %zu of %" PRIu64 " shards (finish the run with --resume)", path,
                       manifest->entry_count, manifest->shard_count);
    qsort(manifest->entries, manifest->entry_count, sizeof *manifest->entries, by_shard);
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const fg_manifest_entry *entry = &manifest->entries[i];
        char shard[PATH_MAX];
        uint64_t before = set->count;
        fg_path_beside(path, fg_path_name(entry->file), shard);
        FG_TRY(add_part(set, shard, error));
        if (set->count - before != entry->image_count)
            return FG_FAIL(error, FG_BAD_INPUT,
                           "%s: holds %" PRIu64 " images, but its manifest says %" PRIu64, shard,
                           set->count - before, entry->image_count);
    }
    return FG_OK;
}

fg_status fg_image_set_add(fg_image_set *set, const char *path, fg_error *error) {
    if (!fg_path_ends_with(path, ".json"))
        return add_part(set, path, error);
    fg_stored_manifest *manifest;
    FG_TRY(FG_ALLOCATE(manifest, 1, "a manifest", error));
    fg_status status = add_shards(set, path, manifest, error);
    fg_stored_manifest_free(manifest);
    free(manifest);
    return status;
}

fg_status fg_image_set_add_memory(fg_image_set *set, const uint8_t *bytes, fg_npy_shape shape,
                                  fg_error *error) {
    fg_image_part *part;
    FG_TRY(start_part(set, "the array", &part, error));
    part->kind = FG_PART_MEMORY;
    part->memory = bytes;
    part->array = (fg_npy){.shape = shape, .kind = 'u', .item_bytes = 1};
    FG_TRY(describe_array(set, part, error));
    set->count += part->count;
    return FG_OK;
}

uint32_t fg_image_set_checksum(const fg_image_set *set) {
    uint32_t crc = 0;
    for (const fg_image_part *part = set->parts; part < set->parts + set->part_count; part++) {
        crc = fg_crc32(crc, &part->count, sizeof part->count);
        for (uint64_t i = 0; part->members && i < part->count; i++)
            crc = fg_crc32(crc, part->members[i].name, strlen(part->members[i].name));
    }
    return crc;
}
