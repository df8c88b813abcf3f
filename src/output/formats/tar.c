/* A ustar archive as WebDataset reads it: NAME.png or NAME.jpg for each image, with its label as NAME.cls,
 * its class's name as NAME.txt and its latent as NAME.npy. */
#include "base/bytes.h"
#include "base/npy.h"
#include "codecs/codec.h"
#include "output/formats/image_files.h"

enum {
    TAR_BLOCK = 512,
    MAX_LABEL_DIGITS = 10,
};

typedef struct {
    char name[100], mode[8], user[8], group[8], size[12], time[12], checksum[8], type, link[100], magic[8];
    char unused[247];
} tar_header;

_Static_assert(sizeof(tar_header) == TAR_BLOCK, "a header fills one block");

/* A header's checksum is the sum of its bytes, with blanks in the checksum's own place. */
static const tar_header blank_header = {.mode = "0000644",
                                        .user = "0000000",
                                        .group = "0000000",
                                        .time = "00000000000",
                                        .checksum = {' ', ' ', ' ', ' ', ' ', ' ', ' ', ' '},
                                        .type = '0',
                                        .magic = {'u', 's', 't', 'a', 'r', '\0', '0', '0'}};

typedef struct {
    const fg_output_config *config;
    fg_buffer *output;
    unsigned blank_sum;
} archive;

static unsigned sum_bytes(const void *data, size_t size) {
    unsigned sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += ((const uint8_t *)data)[i];
    return sum;
}

/* Writes the digits and a closing zero. */
static void put_octal(char *to, uint64_t number, int digits) {
    to[digits] = '\0';
    for (int i = digits; i-- > 0; number /= 8)
        to[i] = (char)('0' + number % 8);
}

/* Adds a member's header and padding. The caller fills the `size` bytes at `*data`. */
static fg_status add_member(const archive *tar, uint64_t position, const char *ending, size_t size,
                            uint8_t **data, fg_error *error) {
    size_t padded = FG_ROUND_UP(size, TAR_BLOCK);
    FG_TRY(fg_buffer_reserve(tar->output, TAR_BLOCK + padded, error));
    tar_header *header = (tar_header *)fg_buffer_end(tar->output);
    *header = blank_header;
    const char *name_end = fg_output_image_name(tar->config, position, ending, header->name);
    put_octal(header->size, size, sizeof header->size - 1);
    unsigned sum = tar->blank_sum + sum_bytes(header->name, (size_t)(name_end - header->name)) +
                   sum_bytes(header->size, sizeof header->size);
    put_octal(header->checksum, sum, 6);
    *data = (uint8_t *)(header + 1);
    memset(*data + size, 0, padded - size);
    tar->output->size += TAR_BLOCK + padded;
    return FG_OK;
}

static fg_status add_label(const archive *tar, uint64_t position, int32_t label, fg_error *error) {
    char digits[MAX_LABEL_DIGITS], *end = digits + sizeof digits, *start = end;
    for (int32_t rest = label; rest > 0 || start == end; rest /= 10)
        *--start = (char)('0' + rest % 10);
    uint8_t *data;
    FG_TRY(add_member(tar, position, ".cls", (size_t)(end - start), &data, error));
    memcpy(data, start, (size_t)(end - start));
    if (!tar->config->classes.names)
        return FG_OK;
    const char *name = tar->config->classes.names[label];
    FG_TRY(add_member(tar, position, ".txt", strlen(name), &data, error));
    fg_put_bytes(data, name, strlen(name));
    return FG_OK;
}

static size_t latent_bytes(const fg_output_options *options) {
    return (size_t)options->latent_size * sizeof(float);
}

static fg_status add_latent(const archive *tar, uint64_t position, const char header[FG_NPY_HEADER_BYTES],
                            const float *latent, fg_error *error) {
    size_t size = latent_bytes(&tar->config->options);
    uint8_t *data;
    FG_TRY(add_member(tar, position, ".npy", FG_NPY_HEADER_BYTES + size, &data, error));
    fg_put_bytes(fg_put_bytes(data, header, FG_NPY_HEADER_BYTES), latent, size);
    return FG_OK;
}

static fg_status encode(const fg_sink *sink, const fg_images *images, fg_task_buffers *buffers,
                        fg_error *error) {
    const fg_output_options *options = &sink->config->options;
    archive tar = {sink->config, &buffers->output, sum_bytes(&blank_header, sizeof blank_header)};
    char latent_header[FG_NPY_HEADER_BYTES];
    if (options->with_latents)
        fg_npy_write_header("<f4", (fg_npy_shape){1, {(uint64_t)options->latent_size}}, latent_header);
    for (size_t i = 0; i < images->count; i++) {
        uint64_t position = images->position + i;
        if (images->labels)
            FG_TRY(add_label(&tar, position, images->labels[i], error));
        if (options->with_latents)
            FG_TRY(add_latent(&tar, position, latent_header, images->latents + i * (size_t)options->row_size,
                              error));
        fg_image_file file;
        uint8_t *data;
        FG_TRY(fg_image_files_get(sink, images, i, buffers, &file, error));
        FG_TRY(add_member(&tar, position, fg_encoding_ending(options->encoding), file.size, &data, error));
        memcpy(data, file.data, file.size);
    }
    return FG_OK;
}

static fg_status finish(fg_sink *sink, fg_error *error) {
    static const uint8_t end[2 * TAR_BLOCK];
    return fg_sink_append(sink, end, sizeof end, error);
}

static fg_status measure(const fg_output_config *config, uint64_t count, fg_size_estimate *size,
                         fg_error *error) {
    const fg_output_options *options = &config->options;
    size_t overhead = options->class_count > 0 ? 3 * TAR_BLOCK : TAR_BLOCK;
    overhead += config->classes.names ? 2 * TAR_BLOCK : 0;
    if (options->with_latents)
        overhead += TAR_BLOCK + FG_ROUND_UP(FG_NPY_HEADER_BYTES + latent_bytes(options), TAR_BLOCK);
    return fg_image_files_measure(config, count, (double)overhead, TAR_BLOCK, size, error);
}

static void describe(const fg_output_options *options, fg_settings *settings) {
    if (options->with_latents)
        fg_settings_add(settings, "with-latents", "yes");
}

const fg_format fg_tar_format = {.ending = ".tar",
                                 .traits = FG_FORMAT_HAS_FILES | FG_FORMAT_HAS_LABELS |
                                           FG_FORMAT_HAS_LATENTS | FG_FORMAT_STREAMS,
                                 .measure = measure,
                                 .describe = describe,
                                 .encode = encode,
                                 .finish = finish};
