/* Statistics are an npz with the arrays of the other tools: `mu` and `sigma`, ADM's `mu_s` and `sigma_s`, and
 * clean-fid's `feats`. Ours add `count`, `network_crc32`, and the bytes of the `convention`. */
#include "base/allocate.h"
#include "images/npz.h"
#include "metrics/feature_set.h"
#include "output/formats/zip_records.h"

#include <float.h>
#include <math.h>

static const char *const mean_keys[] = {[FG_OUTPUT_FEATURES] = "mu", [FG_OUTPUT_SPATIAL] = "mu_s"};
static const char *const covariance_keys[] = {
    [FG_OUTPUT_FEATURES] = "sigma", [FG_OUTPUT_SPATIAL] = "sigma_s"};

/* An npz, at one of its arrays. */
typedef struct {
    const char *path;
    fg_archive archive;
    fg_npy array;
} npz_reader;

static fg_status seek_array(npz_reader *npz, const char *key, fg_error *error) {
    fg_archive_close(&npz->archive);
    return fg_npz_open(npz->path, key, &npz->archive, &npz->array, error);
}

static fg_status refuse_shape(const char *path, const char *what, fg_npy_shape shape, const char *expected,
                              fg_error *error) {
    char text[FG_NPY_SHAPE_TEXT];
    fg_npy_shape_text(shape, text);
    return FG_FAIL(error, FG_BAD_INPUT, "%s: %s has shape %s (expected %s)", path, what, text, expected);
}

/* The bound holds for every covariance, and the slack is for one that was summed in float32. */
static bool is_covariance(const fg_statistics *statistics) {
    const double slack = 1e-3, *sigma = fg_covariance(statistics), *mu = statistics->mean;
    size_t size = (size_t)statistics->size;
    for (size_t i = 0; i < size; i++)
        for (size_t j = i; j < size; j++) {
            double bound = sqrt((sigma[i * size + i] + slack * mu[i] * mu[i]) *
                                (sigma[j * size + j] + slack * mu[j] * mu[j]));
            if (!(fabs(sigma[i * size + j]) <= (1 + slack) * bound) ||
                sigma[i * size + i] < -slack * mu[i] * mu[i] ||
                fabs(sigma[i * size + j] - sigma[j * size + i]) > slack * bound)
                return false;
        }
    return true;
}

/* Leaves the statistics empty where the file has no such mean. */
static fg_status read_statistics(npz_reader *npz, fg_feature_output output, fg_statistics *read,
                                 fg_error *error) {
    const fg_npy_shape *shape = &npz->array.shape;
    FG_TRY(seek_array(npz, mean_keys[output], error));
    if (shape->rank == 0)
        return FG_OK;
    uint64_t size = shape->sizes[0];
    if (shape->rank != 1 || size > FG_MAX_FEATURES)
        return refuse_shape(npz->path, mean_keys[output], *shape, "one axis of up to 16384 features", error);
    read->size = (int)size;
    FG_TRY(FG_ALLOCATE(read->mean, fg_statistics_length(read->size), "a covariance", error));
    FG_TRY(fg_npz_read_reals(&npz->archive, &npz->array, size, read->mean, error));
    FG_TRY(seek_array(npz, covariance_keys[output], error));
    if (shape->rank == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: has %s, but no %s", npz->path, mean_keys[output],
                       covariance_keys[output]);
    if (shape->rank != 2 || shape->sizes[0] != size || shape->sizes[1] != size)
        return refuse_shape(npz->path, covariance_keys[output], *shape, "a square as wide as the mean",
                            error);
    read->epsilon = npz->array.item_bytes == sizeof(float) ? FLT_EPSILON : DBL_EPSILON;
    FG_TRY(fg_npz_read_reals(&npz->archive, &npz->array, size * size, fg_covariance(read), error));
    return is_covariance(read) ? FG_OK
                               : FG_FAIL(error, FG_BAD_INPUT, "%s: %s is no covariance matrix", npz->path,
                                         covariance_keys[output]);
}

/* Reads an array of at most `capacity` bytes, if it has the type that we write. */
static fg_status read_own(npz_reader *npz, const char *key, size_t item_bytes, void *to, size_t capacity,
                          fg_error *error) {
    FG_TRY(seek_array(npz, key, error));
    const fg_npy *array = &npz->array;
    bool is_own = array->shape.rank == 1 && array->kind == 'u' && array->item_bytes == item_bytes &&
                  !array->big_endian && array->shape.sizes[0] <= capacity / item_bytes;
    return is_own ? fg_archive_read(&npz->archive, to, array->shape.sizes[0] * item_bytes, error) : FG_OK;
}

static fg_status read_record(npz_reader *npz, fg_feature_set *set, fg_error *error) {
    fg_network_identity *network = &set->network;
    FG_TRY(
        read_own(npz, "network_crc32", sizeof network->crc32, &network->crc32, sizeof network->crc32, error));
    network->is_known = npz->array.shape.rank > 0;
    if (!network->is_known)
        return FG_OK;
    uint64_t count = 0;
    FG_TRY(read_own(npz, "count", sizeof count, &count, sizeof count, error));
    set->statistics[FG_OUTPUT_FEATURES].count = set->statistics[FG_OUTPUT_SPATIAL].count = count;
    return read_own(npz, "convention", 1, network->convention, sizeof network->convention - 1, error);
}

static fg_status read_npz_rows(npz_reader *npz, fg_feature_set *set, fg_error *error) {
    fg_feature_rows *rows = &set->rows[FG_OUTPUT_FEATURES];
    const fg_npy *array = &npz->array;
    FG_TRY(seek_array(npz, "feats", error));
    if (array->shape.rank == 0)
        return FG_OK;
    if (array->shape.rank != 2 || array->shape.sizes[1] > FG_MAX_FEATURES || array->fortran_order)
        return refuse_shape(npz->path, "feats", array->shape, "a row for each image, in C order", error);
    rows->size = (int)array->shape.sizes[1];
    for (uint64_t i = 0; i < array->shape.sizes[0]; i++) {
        double wide[FG_MAX_FEATURES];
        float values[FG_MAX_FEATURES];
        FG_TRY(fg_npz_read_reals(&npz->archive, array, (size_t)rows->size, wide, error));
        for (int k = 0; k < rows->size; k++)
            if (!isfinite(values[k] = (float)wide[k]))
                return FG_FAIL(error, FG_BAD_INPUT, "%s: feats holds %g", npz->path, wide[k]);
        FG_TRY(fg_feature_rows_add(rows, i, values, error));
    }
    return FG_OK;
}

static fg_status read_npz(npz_reader *npz, fg_feature_set *set, bool *is_such, fg_error *error) {
    FG_TRY(read_statistics(npz, FG_OUTPUT_FEATURES, &set->statistics[FG_OUTPUT_FEATURES], error));
    if (set->needs_rows[FG_OUTPUT_FEATURES])
        FG_TRY(read_npz_rows(npz, set, error));
    *is_such = set->statistics[FG_OUTPUT_FEATURES].mean || set->rows[FG_OUTPUT_FEATURES].count > 0;
    if (*is_such && set->needs_statistics[FG_OUTPUT_SPATIAL])
        FG_TRY(read_statistics(npz, FG_OUTPUT_SPATIAL, &set->statistics[FG_OUTPUT_SPATIAL], error));
    return *is_such ? read_record(npz, set, error) : FG_OK;
}

static fg_status read_npy(const fg_input *input, fg_feature_set *set, bool *is_such, fg_error *error) {
    fg_npy array = {0};
    if (fg_npy_recognise(input))
        FG_TRY(fg_npy_read_header(input, &array, error));
    *is_such = array.shape.rank == 2 && array.kind == 'f';
    if (!*is_such)
        return FG_OK;
    if (array.shape.sizes[1] > FG_MAX_FEATURES || array.shape.sizes[0] < 2)
        return refuse_shape(input->name, "the array of features", array.shape,
                            "two rows or more, of up to 16384 values", error);
    fg_feature_rows *rows = &set->rows[FG_OUTPUT_FEATURES];
    fg_moments *moments = &set->moments[FG_OUTPUT_FEATURES];
    rows->size = (int)array.shape.sizes[1];
    FG_TRY(fg_moments_start(moments, rows->size, error));
    for (uint64_t i = 0; i < array.shape.sizes[0]; i++) {
        float values[FG_MAX_FEATURES];
        FG_TRY(fg_npy_read_rows(input, &array, i, 1, values, error));
        for (int k = 0; k < rows->size; k++)
            if (!isfinite(values[k]))
                return FG_FAIL(error, FG_BAD_INPUT, "%s: holds %g", input->name, (double)values[k]);
        fg_moments_add(moments, values);
        if (set->needs_rows[FG_OUTPUT_FEATURES])
            FG_TRY(fg_feature_rows_add(rows, i, values, error));
    }
    set->statistics[FG_OUTPUT_FEATURES] = fg_moments_finish(moments);
    return FG_OK;
}

fg_status fg_feature_set_read(fg_feature_set *set, const char *path, bool *is_such, fg_error *error) {
    *is_such = false;
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode))
        return FG_OK;
    fg_input input = {0};
    npz_reader npz = {.path = path};
    fg_status status = fg_input_open(path, INT64_MAX, &input, error);
    if (status == FG_OK)
        status = fg_path_ends_with(path, ".npz") && !fg_npy_recognise(&input)
                     ? read_npz(&npz, set, is_such, error)
                     : read_npy(&input, set, is_such, error);
    fg_archive_close(&npz.archive);
    fg_input_close(&input);
    return status;
}

enum {
    MAX_ARRAYS = 8,
    MAX_NAME_BYTES = 32,
};

typedef struct {
    const fg_atomic_file *file;
    fg_zip_directory directory;
    uint8_t entries[MAX_ARRAYS * (FG_ZIP_ENTRY_BYTES + MAX_NAME_BYTES) + FG_ZIP_END_BYTES];
} npz_writer;

/* `type` is NumPy's, and ends with the bytes of an item. */
static fg_status write_array(npz_writer *npz, const char *key, const char *type, fg_npy_shape shape,
                             const void *values, fg_error *error) {
    size_t bytes = (size_t)(type[2] - '0') * shape.sizes[0] * (shape.rank > 1 ? shape.sizes[1] : 1);
    char name[MAX_NAME_BYTES], header[FG_NPY_HEADER_BYTES];
    snprintf(name, sizeof name, "%s.npy", key);
    fg_npy_write_header(type, shape, header);
    fg_zip_member member = {name, fg_checksum_add(fg_checksum_of(header, sizeof header), values, bytes)};
    uint8_t start[FG_ZIP_HEADER_BYTES + MAX_NAME_BYTES + sizeof header];
    size_t length =
        (size_t)((uint8_t *)mempcpy(fg_zip_put_header(start, member), header, sizeof header) - start);
    uint64_t offset = npz->directory.member_bytes;
    fg_zip_put_entry(npz->entries + npz->directory.entry_bytes, &npz->directory, member);
    FG_TRY(fg_atomic_file_write(npz->file, offset, start, length, error));
    return fg_atomic_file_write(npz->file, offset + length, values, bytes, error);
}

fg_status fg_write_statistics(const fg_feature_set *set, const fg_network_identity *network,
                              const fg_atomic_file *file, fg_error *error) {
    npz_writer npz = {.file = file};
    for (int i = 0; i < FG_FEATURE_OUTPUTS; i++) {
        const fg_statistics *statistics = &set->statistics[i];
        uint64_t size = (uint64_t)statistics->size;
        if (!statistics->mean)
            continue;
        FG_TRY(write_array(&npz, mean_keys[i], "<f8", (fg_npy_shape){1, {size}}, statistics->mean, error));
        FG_TRY(write_array(&npz, covariance_keys[i], "<f8", (fg_npy_shape){2, {size, size}},
                           fg_covariance(statistics), error));
    }
    const fg_npy_shape single = {1, {1}}, text = {1, {strlen(network->convention)}};
    FG_TRY(write_array(&npz, "count", "<u8", single, &set->statistics[FG_OUTPUT_FEATURES].count, error));
    if (network->is_known)
        FG_TRY(write_array(&npz, "network_crc32", "<u4", single, &network->crc32, error));
    if (text.sizes[0] > 0)
        FG_TRY(write_array(&npz, "convention", "|u1", text, network->convention, error));
    uint8_t *end = fg_zip_put_end(npz.entries + npz.directory.entry_bytes, &npz.directory);
    return fg_atomic_file_write(file, npz.directory.member_bytes, npz.entries, (size_t)(end - npz.entries),
                                error);
}

fg_status fg_write_feature_rows(const fg_feature_rows *rows, const fg_atomic_file *file, fg_error *error) {
    char header[FG_NPY_HEADER_BYTES];
    fg_npy_write_header("<f4", (fg_npy_shape){2, {rows->count, (uint64_t)rows->size}}, header);
    FG_TRY(fg_atomic_file_write(file, 0, header, sizeof header, error));
    size_t bytes = (size_t)rows->size * sizeof(float);
    for (size_t i = 0; i < rows->count; i++)
        FG_TRY(fg_atomic_file_write(file, sizeof header + i * bytes, fg_feature_row_at(rows, i)->values,
                                    bytes, error));
    return FG_OK;
}
