#include "base/words.h"

#include <string.h>

int fg_word_position(const char *words, const char *word) {
    for (int position = 0; *words; position++) {
        size_t length = strcspn(words, "|");
        if (strlen(word) == length && memcmp(words, word, length) == 0)
            return position;
        words += length + (words[length] == '|');
    }
    return -1;
}
