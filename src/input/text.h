/* Reads a text file of any length, a byte at a time.
 *
 * Numbers and separators are ASCII, so UTF-8 and the 8-bit code pages need no decoding. Every kind of line
 * end becomes '\n', unusual spaces ' ', the typographic minus '-', and any other byte beyond ASCII '?'. */
#ifndef FG_INPUT_TEXT_H
#define FG_INPUT_TEXT_H

#include "base/files.h"

enum {
    FG_END_OF_TEXT = -1,
};

typedef struct {
    const fg_input *input;
    uint64_t offset;  /* in the file, of the first byte that is not yet in the buffer */
    size_t at, size;  /* the next byte in the buffer, and the buffer's end */
    fg_status status; /* a failed read or binary data ends the text early, and is kept here */
    fg_error error;
    uint8_t buffer[1 << 15];
} fg_text;

/* If the file starts with a UTF-16 byte-order mark, replaces it by a copy in UTF-8. */
fg_status fg_text_convert_utf16(fg_input *input, fg_error *error);

void fg_text_open(fg_text *text, const fg_input *input);

/* The part of fg_text_next for line ends, bytes beyond ASCII and the end of the buffer. */
int fg_text_next_special(fg_text *text);

static inline int fg_text_next(fg_text *text) {
    if (text->at < text->size && text->buffer[text->at] >= ' ' && text->buffer[text->at] < 0x80)
        return text->buffer[text->at++];
    return fg_text_next_special(text);
}

#endif
