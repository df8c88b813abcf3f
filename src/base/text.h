/* Text that comes from users' files and file names. */
#ifndef FG_BASE_TEXT_H
#define FG_BASE_TEXT_H

#include <stdbool.h>
#include <stdint.h>

/* The length of the UTF-8 character that starts the text, or 0 if none does. `*code` gets its code point, or
 * else the first byte. */
int fg_utf8_decode(const char *text, uint32_t *code);

/* Whether a terminal may take the code point for a command, as it does ESC and U+009B. */
static inline bool fg_is_control(uint32_t code) {
    return code < ' ' || (code >= 0x7f && code < 0xa0);
}

typedef struct {
    char text[4096];
} fg_printable_text;

/* A copy with "?" for each control character, line breaks too: `printf("%s", fg_printable(name).text)`. */
fg_printable_text fg_printable(const char *text);

#endif
