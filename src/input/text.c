#include "input/text.h"

#include "shared/portable.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <string.h>

enum {
    MAX_SEQUENCE_BYTES = 3,
    CONVERTED_BYTES = 1 << 14, /* of UTF-16 at once; its UTF-8 is at most half as long again */
};

/* Byte sequences that stand for an ASCII character. The first that matches counts. */
static const struct {
    const char *bytes;
    char meaning;
} sequences[] = {
    {"\n", '\n'},           {"\t", '\t'}, {"\r\r\n", '\n'}, {"\r\n", '\n'},
    {"\r", '\n'},           {"\v", ' '},  {"\f", ' '},      {"\x1a", ' '}, /* DOS's end of file */
    {"\xe2\x88\x92", '-'},                                                 /* minus sign */
    {"\xe2\x80\xa8", '\n'},                                                /* line separator */
    {"\xc2\xa0", ' '},                                                     /* no-break space */
    {"\xa0", ' '},         /* no-break space in an 8-bit code page */
    {"\xe2\x80\x8b", ' '}, /* zero-width space */
    {"\xe2\x80\xaf", ' '}, /* narrow no-break space */
    {"\xe3\x80\x80", ' '}, /* ideographic space */
    {"\xef\xbb\xbf", ' '}, /* byte-order mark */
};

static fg_status append_as_utf8(iconv_t converter, const fg_input *input, fg_input *copy, fg_error *error) {
    for (uint64_t offset = 0; offset < input->size;) {
        char wide[CONVERTED_BYTES], narrow[2 * CONVERTED_BYTES], *from = wide, *to = narrow;
        size_t left = (size_t)FG_MIN(input->size - offset, sizeof wide), room = sizeof narrow;
        FG_TRY(fg_input_read(input, offset, wide, left, error));
        /* A character that the buffer's end cuts in two is left for the next round. */
        if (iconv(converter, &from, &left, &to, &room) == (size_t)-1 && from == wide)
            return FG_FAIL(error, FG_BAD_INPUT, "%s: starts as UTF-16, but is not at byte %" PRIu64,
                           input->name, offset);
        FG_TRY(fg_scratch_append(copy, narrow, sizeof narrow - room, error));
        offset += (uint64_t)(from - wide);
    }
    return fg_input_check_unchanged(input, error);
}

fg_status fg_text_convert_utf16(fg_input *input, fg_error *error) {
    uint16_t mark = 0;
    if (input->size >= sizeof mark)
        FG_TRY(fg_input_read(input, 0, &mark, sizeof mark, error));
    if (mark != 0xfeff && mark != 0xfffe)
        return FG_OK;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return FG_FAIL(error, FG_FAILURE, "%s: cannot convert from UTF-16: %s", input->name, strerror(errno));
    fg_input copy = {0};
    fg_status status = fg_scratch_open(input->name, &copy, error);
    if (status == FG_OK)
        status = append_as_utf8(converter, input, &copy, error);
    iconv_close(converter);
    fg_input_close(input);
    *input = copy;
    return status;
}

/* Names the binary files that people pass by mistake. */
static fg_status refuse_binary(fg_text *text) {
    static const struct {
        const char *start, *kind;
    } known[] = {
        {"\x1f\x8b", "compressed with gzip (unpack it, or pipe zcat into -)"},
        {"\x89PNG", "a PNG image (are the arguments swapped?)"},
        {"BM", "a BMP image (are the arguments swapped?)"},
    };
    const char *kind = "binary, perhaps a network (are the arguments swapped?)";
    for (size_t i = 0; i < FG_LENGTH(known) && text->offset == text->size; i++)
        if (text->size >= 4 && memcmp(text->buffer, known[i].start, strlen(known[i].start)) == 0)
            kind = known[i].kind;
    return FG_FAIL(&text->error, FG_BAD_INPUT, "%s: expected text, npy, npz or safetensors, but it is %s",
                   text->input->name, kind);
}

/* Moves the unread bytes to the buffer's start, and reads more behind them. A single zero byte is padding
 * and is left out; a run of them means binary data, or a block that a crash has blanked. */
static fg_status refill(fg_text *text) {
    size_t kept = text->size - text->at;
    size_t added = (size_t)FG_MIN(text->input->size - text->offset, sizeof text->buffer - kept);
    memmove(text->buffer, text->buffer + text->at, kept);
    FG_TRY(fg_input_read(text->input, text->offset, text->buffer + kept, added, &text->error));
    text->offset += added;
    text->at = 0;
    text->size = kept + added;
    if (!memchr(text->buffer, 0, text->size))
        return FG_OK;
    if (memmem(text->buffer, text->size, "\0", 2))
        return refuse_binary(text);
    for (size_t i = text->size = kept; i < kept + added; i++)
        if (text->buffer[i])
            text->buffer[text->size++] = text->buffer[i];
    return FG_OK;
}

void fg_text_open(fg_text *text, const fg_input *input) {
    *text = (fg_text){.input = input};
}

int fg_text_next_special(fg_text *text) {
    if (text->status == FG_OK && text->size - text->at < MAX_SEQUENCE_BYTES &&
        text->offset < text->input->size)
        text->status = refill(text);
    if (text->status != FG_OK || text->at == text->size) {
        text->at = text->size;
        return FG_END_OF_TEXT;
    }
    const uint8_t *next = text->buffer + text->at;
    bool continues_letter = next[0] == 0xa0 && text->at > 0 && next[-1] >= 0x80 && next[-1] != 0xa0;
    for (size_t i = 0; i < FG_LENGTH(sequences) && !continues_letter; i++) {
        size_t length = strlen(sequences[i].bytes);
        if (length <= text->size - text->at && memcmp(next, sequences[i].bytes, length) == 0) {
            text->at += length;
            return sequences[i].meaning;
        }
    }
    text->at++;
    return next[0] < 0x80 ? next[0] : '?';
}
