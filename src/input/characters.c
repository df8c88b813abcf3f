#include "input/characters.h"

#include "shared/portable.h"

#include <string.h>

/* Names the binary files that people pass by mistake. */
static void refuse_binary(fg_characters *text) {
    static const struct {
        const char *start, *kind;
    } known[] = {
        {"PK\3\4", "a ZIP archive, such as .npz, .xlsx or .pt (save one array as .npy or CSV)"},
        {"\x1f\x8b", "compressed with gzip (unpack it, or pipe zcat into -)"},
        {"\x89PNG", "a PNG image (are the arguments swapped?)"},
        {"BM", "a BMP image (are the arguments swapped?)"},
    };
    const char *kind = "binary, perhaps a network (are the arguments swapped?)";
    for (size_t i = 0; i < FG_LENGTH(known) && text->offset == text->size; i++)
        if (text->size >= 4 && memcmp(text->buffer, known[i].start, strlen(known[i].start)) == 0)
            kind = known[i].kind;
    text->status = FG_FAIL(&text->error, FG_BAD_INPUT, "%s: expected text or npy, but it is %s",
                           text->input->name, kind);
    text->size = 0;
}

static bool holds_zero(const fg_characters *text) {
    if (text->unit_bytes == 1)
        return memchr(text->buffer, 0, text->size) != NULL;
    for (size_t i = 0; i + 1 < text->size; i += 2)
        if (text->buffer[i] == 0 && text->buffer[i + 1] == 0)
            return true;
    return text->size % 2 != 0;
}

/* UTF-16 without a byte-order mark shows in the zero beside each of its first characters. */
static void detect_encoding(fg_characters *text) {
    const uint8_t *start = text->buffer;
    size_t size = FG_MIN(text->size, 16), zeros[2] = {0, 0};
    for (size_t i = 0; i < size; i++)
        zeros[i % 2] += start[i] == 0;
    if (size < 2)
        return;
    bool little = (start[0] == 0xff && start[1] == 0xfe) || (zeros[1] == size / 2 && zeros[0] == 0);
    text->big_endian = (start[0] == 0xfe && start[1] == 0xff) || (zeros[0] == size / 2 && zeros[1] == 0);
    text->unit_bytes = little || text->big_endian ? 2 : 1;
}

static void refill(fg_characters *text) {
    text->at = 0;
    text->size = (size_t)FG_MIN(text->input->size - text->offset, sizeof text->buffer);
    if (text->status == FG_OK)
        text->status = fg_input_read(text->input, text->offset, text->buffer, text->size, &text->error);
    if (text->status != FG_OK) {
        text->size = 0;
        return;
    }
    if (text->offset == 0)
        detect_encoding(text);
    text->offset += text->size;
    if (holds_zero(text))
        refuse_binary(text);
}

void fg_characters_open(fg_characters *text, const fg_input *input) {
    *text = (fg_characters){.input = input, .unit_bytes = 1};
}

static int peek_unit(fg_characters *text) {
    if (text->at >= text->size)
        refill(text);
    if (text->size == 0)
        return FG_END_OF_TEXT;
    const uint8_t *unit = text->buffer + text->at;
    return text->unit_bytes == 1 ? unit[0] : unit[text->big_endian] | unit[!text->big_endian] << 8;
}

/* A byte that starts no UTF-8 sequence stands for itself, as in Latin-1. */
static int next_code(fg_characters *text) {
    int code = peek_unit(text);
    if (code == FG_END_OF_TEXT)
        return code;
    text->at += (size_t)text->unit_bytes;
    if (text->unit_bytes == 2 || code < 0xc2)
        return code;
    int following = 1 + (code >= 0xe0) + (code >= 0xf0), decoded = code & (0x3f >> following);
    for (; following > 0; following--, text->at++) {
        int unit = peek_unit(text);
        if (unit < 0x80 || unit >= 0xc0)
            return code;
        decoded = decoded << 6 | (unit & 0x3f);
    }
    return decoded < 0x80 ? code : decoded;
}

int fg_characters_decode(fg_characters *text) {
    int code = next_code(text);
    if (code == '\n' && text->after_return)
        code = next_code(text);
    text->after_return = code == '\r';
    switch (code) {
    case '\r':
    case 0x2028: /* line separator */
        return '\n';
    case '\v':
    case '\f':
    case 0x1a:   /* DOS's end of file */
    case 0xa0:   /* no-break space */
    case 0x200b: /* zero-width space */
    case 0x202f: /* narrow no-break space */
    case 0x3000: /* ideographic space */
    case 0xfeff: /* byte-order mark */
        return ' ';
    case 0x2212:
        return '-';
    default:
        return code < 0x80 ? code : '?';
    }
}
