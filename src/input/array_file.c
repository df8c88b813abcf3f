#include "input/array_file.h"

#include "base/crc32.h"
#include "base/half.h"
#include "import/safetensors.h"
#include "shared/portable.h"

#include <string.h>
#include <zlib.h>

enum {
    PIECE_BYTES = 1 << 15,
    ZIP_HEADER_BYTES = 30,
    ZIP_SIZES_FOLLOW_DATA = 8, /* a flag */
};

/* What the local header of a ZIP archive's first entry says. */
typedef struct {
    bool deflated;
    uint32_t crc;
    uint64_t start, end; /* of the stored data */
} zip_entry;

typedef struct {
    z_stream stream;
    uint8_t packed[PIECE_BYTES], plain[PIECE_BYTES];
} inflater;

static uint64_t little(const uint8_t *bytes, size_t size) {
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

static fg_status read_only_entry(const fg_input *zip, zip_entry *entry, fg_error *error) {
    uint8_t header[ZIP_HEADER_BYTES], zip64[20], next[4] = {0};
    FG_TRY(fg_input_read(zip, 0, header, sizeof header, error));
    uint64_t method = little(header + 8, 2), bytes = little(header + 18, 4);
    uint64_t extra = sizeof header + little(header + 26, 2);
    if (bytes == UINT32_MAX) {
        FG_TRY(fg_input_read(zip, extra, zip64, sizeof zip64, error));
        bytes = little(zip64 + 12, 8);
    }
    *entry = (zip_entry){method == Z_DEFLATED, (uint32_t)little(header + 14, 4),
                         extra + little(header + 28, 2), 0};
    entry->end = entry->start + FG_MIN(bytes, zip->size);
    if (entry->end + sizeof next <= zip->size)
        FG_TRY(fg_input_read(zip, entry->end, next, sizeof next, error));
    /* The archive's directory follows its last entry. */
    if (memcmp(next, "PK\1\2", 4) != 0 || header[6] & ZIP_SIZES_FOLLOW_DATA || (method && !entry->deflated))
        return FG_FAIL(
            error, FG_BAD_INPUT,
            "%s: is a ZIP archive, but not a whole .npz of one array (save one array as .npy or CSV)",
            zip->name);
    return FG_OK;
}

static fg_status unpack(const fg_input *zip, zip_entry entry, inflater *state, fg_input *copy,
                        fg_error *error) {
    z_stream *stream = &state->stream;
    uint8_t *packed = state->packed, *plain = state->plain;
    uint32_t crc = 0;
    for (int result = Z_OK; result == Z_OK && copy->size <= FG_MAX_TABLE_BYTES;) {
        if (stream->avail_in == 0 || !entry.deflated) {
            stream->next_in = packed;
            stream->avail_in = (uInt)FG_MIN(entry.end - entry.start, PIECE_BYTES);
            FG_TRY(fg_input_read(zip, entry.start, packed, stream->avail_in, error));
            entry.start += stream->avail_in;
        }
        stream->next_out = plain;
        stream->avail_out = PIECE_BYTES;
        result = entry.deflated             ? inflate(stream, Z_NO_FLUSH)
                 : entry.start == entry.end ? Z_STREAM_END
                                            : Z_OK;
        const uint8_t *data = entry.deflated ? plain : packed;
        size_t size = entry.deflated ? PIECE_BYTES - stream->avail_out : stream->avail_in;
        crc = fg_crc32(crc, data, size);
        FG_TRY(fg_scratch_append(copy, data, size, error));
    }
    if (crc != entry.crc || !fg_npy_recognise(copy))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: is a ZIP archive whose entry is damaged or no npy array",
                       zip->name);
    return FG_OK;
}

static fg_status copy_npz(const fg_input *zip, fg_input *copy, fg_npy *array, fg_error *error) {
    zip_entry entry;
    FG_TRY(read_only_entry(zip, &entry, error));
    inflater state = {0};
    if (inflateInit2(&state.stream, -MAX_WBITS) != Z_OK)
        return FG_FAIL(error, FG_FAILURE, "%s: out of memory", zip->name);
    fg_status status = unpack(zip, entry, &state, copy, error);
    inflateEnd(&state.stream);
    FG_TRY(status);
    return fg_npy_read_header(copy, array, error);
}

/* Copies the tensor as it is stored, but widens bfloat16, which npy lacks. */
static fg_status copy_tensor(const fg_input *input, const fg_safetensor *tensor, fg_input *copy,
                             fg_npy *array, fg_error *error) {
    bool widens = tensor->kind == 'B';
    if (!tensor->kind || tensor->bytes == 0 || tensor->shape.rank == 0)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: '%s' is empty, one number or of the type %s (expected rows of numbers)",
                       input->name, tensor->name, tensor->type);
    *array = (fg_npy){.shape = tensor->shape, .kind = tensor->kind, .item_bytes = tensor->item_bytes};
    if (widens)
        *array = (fg_npy){.shape = tensor->shape, .kind = 'f', .item_bytes = sizeof(float)};
    for (uint64_t done = 0; done < tensor->bytes; done += PIECE_BYTES) {
        uint16_t stored[PIECE_BYTES / 2];
        float wide[PIECE_BYTES / 2];
        size_t size = (size_t)FG_MIN(tensor->bytes - done, PIECE_BYTES);
        FG_TRY(fg_input_read(input, tensor->offset + done, stored, size, error));
        for (size_t i = 0; widens && i < size / 2; i++)
            wide[i] = fg_float_from_bfloat16(stored[i]);
        FG_TRY(widens ? fg_scratch_append(copy, wide, 2 * size, error)
                      : fg_scratch_append(copy, stored, size, error));
    }
    return fg_input_check_unchanged(input, error);
}

static fg_status copy_safetensors(const fg_input *input, fg_input *copy, fg_npy *array, fg_error *error) {
    fg_safetensors header;
    FG_TRY(fg_safetensors_read_header(input, &header, error));
    fg_status status = header.count == 1 ? copy_tensor(input, header.tensors, copy, array, error)
                                         : FG_FAIL(error, FG_BAD_INPUT, "%s: holds %d tensors (expected one)",
                                                   input->name, header.count);
    fg_safetensors_free(&header);
    return status;
}

fg_status fg_array_file_open(fg_input *input, fg_npy *array, fg_error *error) {
    uint8_t start[4] = {0};
    *array = (fg_npy){0};
    if (fg_npy_recognise(input))
        return fg_npy_read_header(input, array, error);
    FG_TRY(fg_input_read(input, 0, start, FG_MIN(input->size, sizeof start), error));
    bool is_zip = memcmp(start, "PK\3\4", sizeof start) == 0;
    if (!is_zip && !fg_safetensors_recognize(input))
        return FG_OK;
    fg_input copy = {0};
    fg_status status = fg_scratch_open(input->name, &copy, error);
    if (status == FG_OK)
        status = (is_zip ? copy_npz : copy_safetensors)(input, &copy, array, error);
    fg_input_close(input);
    *input = copy;
    return status;
}
