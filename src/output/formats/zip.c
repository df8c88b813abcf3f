/* A ZIP archive of the images, with two listings of their names and labels: dataset.json as StyleGAN's
 * dataset_tool.py makes it, and metadata.jsonl as Hugging Face's datasets reads it. The listings and the
 * archive's directory come last, so a scratch file keeps a few bytes for each image, and memory does not grow
 * with their number. */
#include "base/bytes.h"
#include "codecs/codec.h"
#include "output/formats/image_files.h"
#include "output/formats/zip_records.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    GROUP = 64, /* images that are listed in one write */
    MAX_LISTING_BYTES = FG_ZIP_ENTRY_BYTES + 4 * FG_IMAGE_NAME_BYTES, /* for one image, in any listing */
};

typedef struct {
    uint32_t bytes, crc;
    int32_t label;
} image_record;

typedef struct {
    fg_input records;
    fg_checksum listing_sum;
    fg_zip_directory directory;
} zip_state;

static void name_image(const fg_sink *sink, uint64_t position, char name[FG_IMAGE_NAME_BYTES]) {
    fg_output_image_name(sink->config, position, fg_encoding_ending(sink->config->options.encoding), name);
}

static fg_status begin(fg_sink *sink, fg_error *error) {
    return fg_scratch_open(sink->path, &((zip_state *)sink->state)->records, error);
}

static fg_status encode(const fg_sink *sink, const fg_images *images, fg_task_buffers *buffers,
                        fg_error *error) {
    fg_buffer *output = &buffers->output;
    FG_TRY(fg_buffer_reserve(&buffers->details, images->count * sizeof(image_record), error));
    image_record *records = (image_record *)buffers->details.data;
    for (size_t i = 0; i < images->count; i++) {
        fg_image_file file;
        FG_TRY(fg_image_files_get(sink, images, i, buffers, &file, error));
        FG_TRY(fg_buffer_reserve(output, FG_ZIP_HEADER_BYTES + FG_IMAGE_NAME_BYTES + file.size, error));
        char name[FG_IMAGE_NAME_BYTES];
        name_image(sink, images->position + i, name);
        fg_zip_member member = {name, fg_checksum_of(file.data, file.size)};
        uint8_t *data = fg_zip_put_header(fg_buffer_end(output), member);
        fg_buffer_set_end(output, fg_put_bytes(data, file.data, file.size));
        records[i] =
            (image_record){(uint32_t)file.size, member.data.crc, images->labels ? images->labels[i] : 0};
    }
    return FG_OK;
}

static fg_status keep_records(fg_sink *sink, const fg_images *images, const fg_task_buffers *buffers,
                              fg_error *error) {
    zip_state *state = sink->state;
    return fg_scratch_append(&state->records, buffers->details.data, images->count * sizeof(image_record),
                             error);
}

typedef uint8_t *image_lister(fg_sink *sink, uint64_t index, const char *name, image_record record,
                              uint8_t *to);
typedef fg_status byte_consumer(fg_sink *sink, const void *data, size_t size, fg_error *error);

static fg_status list_images(fg_sink *sink, image_lister *list, byte_consumer *consume, fg_error *error) {
    const zip_state *state = sink->state;
    for (uint64_t first = 0; first < sink->positions.count; first += GROUP) {
        image_record records[GROUP];
        uint8_t listing[GROUP * MAX_LISTING_BYTES], *to = listing;
        size_t count = (size_t)FG_MIN(GROUP, sink->positions.count - first);
        FG_TRY(
            fg_input_read(&state->records, first * sizeof *records, records, count * sizeof *records, error));
        for (size_t i = 0; i < count; i++) {
            char name[FG_IMAGE_NAME_BYTES];
            name_image(sink, sink->positions.first + first + i, name);
            to = list(sink, first + i, name, records[i], to);
        }
        FG_TRY(consume(sink, listing, (size_t)(to - listing), error));
    }
    return FG_OK;
}

/* As a string of JSON. Names hold no control characters. */
static char *put_quoted(char *to, const char *text) {
    for (*to++ = '"'; *text; *to++ = *text++)
        if (*text == '"' || *text == '\\')
            *to++ = '\\';
    return stpcpy(to, "\"");
}

static uint8_t *list_label(fg_sink *sink, uint64_t index, const char *name, image_record record,
                           uint8_t *start) {
    char *to = put_quoted(stpcpy((char *)start, index ? ",\n[" : "{\"labels\": [\n["), name);
    return (uint8_t *)to + snprintf(to, FG_IMAGE_NAME_BYTES, ", %" PRId32 "]%s", record.label,
                                    index + 1 < sink->positions.count ? "" : "\n]}\n");
}

static fg_status list_labels(fg_sink *sink, byte_consumer *consume, fg_error *error) {
    static const char no_labels[] = "{\"labels\": null}\n";
    return sink->config->options.class_count > 0 ? list_images(sink, list_label, consume, error)
                                                 : consume(sink, no_labels, strlen(no_labels), error);
}

static uint8_t *list_row(fg_sink *sink, uint64_t index, const char *name, image_record record,
                         uint8_t *start) {
    (void)index;
    const fg_output_config *config = sink->config;
    char *to = put_quoted(stpcpy((char *)start, "{\"file_name\": "), name);
    if (config->options.class_count > 0)
        to += snprintf(to, FG_IMAGE_NAME_BYTES, ", \"label\": %" PRId32, record.label);
    if (config->classes.names)
        to = put_quoted(stpcpy(to, ", \"class_name\": "), config->classes.names[record.label]);
    return (uint8_t *)stpcpy(to, "}\n");
}

static fg_status list_rows(fg_sink *sink, byte_consumer *consume, fg_error *error) {
    return list_images(sink, list_row, consume, error);
}

static fg_status sum_listing(fg_sink *sink, const void *data, size_t size, fg_error *error) {
    (void)error;
    zip_state *state = sink->state;
    state->listing_sum = fg_checksum_add(state->listing_sum, data, size);
    return FG_OK;
}

static uint8_t *list_entry(fg_sink *sink, uint64_t index, const char *name, image_record record,
                           uint8_t *to) {
    (void)index;
    return fg_zip_put_entry(to, &((zip_state *)sink->state)->directory,
                            (fg_zip_member){name, {record.bytes, record.crc}});
}

typedef fg_status listing_maker(fg_sink *sink, byte_consumer *consume, fg_error *error);

/* A member's header holds its checksum, so a listing is made twice: to sum it, and to write it. */
static fg_status add_listing(fg_sink *sink, listing_maker *make, fg_zip_member *member, fg_error *error) {
    zip_state *state = sink->state;
    state->listing_sum = (fg_checksum){0};
    FG_TRY(make(sink, sum_listing, error));
    member->data = state->listing_sum;
    uint8_t header[MAX_LISTING_BYTES];
    FG_TRY(fg_sink_append(sink, header, (size_t)(fg_zip_put_header(header, *member) - header), error));
    return make(sink, fg_sink_append, error);
}

/* The first release wrote no metadata.jsonl. If only some shards had one, datasets would skip the others. */
static fg_status finish(fg_sink *sink, fg_error *error) {
    zip_state *state = sink->state;
    fg_zip_member listings[] = {{.name = "dataset.json"}, {.name = "metadata.jsonl"}};
    listing_maker *const makers[] = {list_labels, list_rows};
    size_t count = sink->continues_first_release ? 1 : FG_LENGTH(listings);
    for (size_t i = 0; i < count; i++)
        FG_TRY(add_listing(sink, makers[i], &listings[i], error));
    FG_TRY(list_images(sink, list_entry, fg_sink_append, error));
    uint8_t records[FG_LENGTH(listings) * MAX_LISTING_BYTES + FG_ZIP_END_BYTES], *end = records;
    for (size_t i = 0; i < count; i++)
        end = fg_zip_put_entry(end, &state->directory, listings[i]);
    return fg_sink_append(sink, records, (size_t)(fg_zip_put_end(end, &state->directory) - records), error);
}

static void close_records(fg_sink *sink) {
    fg_input_close(&((zip_state *)sink->state)->records);
}

static fg_status measure(const fg_output_config *config, uint64_t count, fg_size_estimate *size,
                         fg_error *error) {
    double records = FG_ZIP_HEADER_BYTES + FG_ZIP_ENTRY_BYTES + 2 * config->name_digits;
    return fg_image_files_measure(config, count, records, FG_IMAGE_NAME_BYTES, size, error);
}

const fg_format fg_zip_format = {.ending = ".zip",
                                 .traits = FG_FORMAT_HAS_FILES | FG_FORMAT_HAS_LABELS | FG_FORMAT_STREAMS,
                                 .state_bytes = sizeof(zip_state),
                                 .measure = measure,
                                 .encode = encode,
                                 .begin = begin,
                                 .appended = keep_records,
                                 .finish = finish,
                                 .close = close_records};
