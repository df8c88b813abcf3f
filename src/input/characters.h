/* Reads text of any length as ASCII, a character at a time.
 *
 * The file is UTF-8, UTF-16 or an 8-bit code page, with any kind of line end. Line ends become '\n', odd
 * spaces ' ', the typographic minus '-', and every other character beyond ASCII '?'. */
#ifndef FG_INPUT_CHARACTERS_H
#define FG_INPUT_CHARACTERS_H

#include "base/files.h"

enum {
    FG_END_OF_TEXT = -1,
};

typedef struct {
    const fg_input *input;
    uint64_t offset; /* of the bytes after the buffer's */
    size_t at, size;
    int unit_bytes; /* 2 for UTF-16 */
    bool big_endian;
    bool after_return;
    fg_status status; /* a failure, or binary data, ends the text early and is kept here */
    fg_error error;
    uint8_t buffer[1 << 15];
} fg_characters;

void fg_characters_open(fg_characters *text, const fg_input *input);

int fg_characters_decode(fg_characters *text);

static inline int fg_characters_next(fg_characters *text) {
    if (text->at < text->size && text->unit_bytes == 1 && !text->after_return) {
        uint8_t byte = text->buffer[text->at];
        if (byte >= ' ' && byte < 0x80)
            return text->at++, byte;
    }
    return fg_characters_decode(text);
}

#endif
