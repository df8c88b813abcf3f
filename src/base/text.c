#include "base/text.h"

#include <string.h>

int fg_utf8_decode(const char *text, uint32_t *code) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;
    int length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t decoded = bytes[0] & (0x7fu >> length);
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        decoded = decoded << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = decoded >= 0xd800 && decoded < 0xe000;
    if (decoded < smallest[length] || decoded > 0x10ffff || surrogate)
        return 0;
    *code = decoded;
    return length;
}

fg_printable_text fg_printable(const char *text) {
    fg_printable_text copy;
    char *to = copy.text;
    const char *last_start = copy.text + sizeof copy.text - sizeof(uint32_t) - 1;
    while (*text && to <= last_start) {
        uint32_t code;
        int length = fg_utf8_decode(text, &code);
        size_t size = length ? (size_t)length : 1;
        to = fg_is_control(code) ? mempcpy(to, "?", 1) : mempcpy(to, text, size);
        text += size;
    }
    *to = '\0';
    return copy;
}
