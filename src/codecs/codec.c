#include "codecs/codec.h"

#include "base/bytes.h"
#include "codecs/jpeg.h"
#include "codecs/png.h"

const char *fg_encoding_ending(fg_encoding encoding) {
    return encoding.kind == FG_ENCODING_JPEG ? ".jpg" : ".png";
}

fg_status fg_encoding_check(fg_encoding encoding, fg_shape image, fg_error *error) {
    if (encoding.kind == FG_ENCODING_JPEG)
        return fg_jpeg_check(image, error);
    if (image.channels > 4)
        return FG_FAIL(error, FG_BAD_INPUT, "PNG cannot hold %d channels (use .npy or .npz)", image.channels);
    return FG_OK;
}

size_t fg_encoding_buffer_bytes(fg_encoding encoding, fg_shape image) {
    return encoding.kind == FG_ENCODING_JPEG ? fg_jpeg_bound(image)
                                             : fg_png_bound(image) + fg_png_work_bytes(image);
}

static fg_status append_to_buffer(void *context, const uint8_t *data, size_t size, fg_error *error) {
    (void)error;
    uint8_t **end = context;
    *end = fg_put_bytes(*end, data, size);
    return FG_OK;
}

static fg_status encode_jpeg(fg_shape image, int quality, const uint8_t *pixels, uint8_t **end,
                             fg_error *error) {
    fg_jpeg *jpeg;
    FG_TRY(fg_jpeg_open(image, quality, append_to_buffer, end, &jpeg, error));
    fg_status status = fg_jpeg_add_rows(jpeg, pixels, (size_t)image.height, error);
    fg_jpeg_close(jpeg);
    return status;
}

fg_status fg_encode_image(fg_encoding encoding, fg_shape image, const uint8_t *pixels, uint8_t *buffer,
                          size_t *bytes, fg_error *error) {
    uint8_t *end = buffer;
    if (encoding.kind == FG_ENCODING_JPEG)
        FG_TRY(encode_jpeg(image, encoding.quality, pixels, &end, error));
    else
        end = fg_png_encode(pixels, image, buffer + fg_png_bound(image), buffer);
    *bytes = (size_t)(end - buffer);
    return FG_OK;
}
