#include "base/class_name.h"

#include "base/text.h"

#include <ctype.h>
#include <string.h>

static bool is_plain_utf8(const char *name, size_t length) {
    for (size_t at = 0; at < length;) {
        uint32_t code;
        int size = fg_utf8_decode(name + at, &code);
        if (size == 0 || fg_is_control(code))
            return false;
        at += (size_t)size;
    }
    return true;
}

fg_status fg_class_name_set(fg_class_name name, const char *text, size_t length, fg_error *error) {
    for (; length > 0 && isspace((unsigned char)*text); length--)
        text++;
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    if (length == 0 || length > FG_MAX_CLASS_NAME_BYTES)
        return FG_FAIL(error, FG_BAD_INPUT, "has %zu bytes (expected a name of 1 to %d)", length,
                       FG_MAX_CLASS_NAME_BYTES);
    memcpy(memset(name, 0, sizeof(fg_class_name)), text, length);
    if (!is_plain_utf8(name, length))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "has a tab, a control character or another encoding (expected a name in UTF-8)");
    return FG_OK;
}
