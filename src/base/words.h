/* Short lists of strings, such as the values of a repeated option. */
#ifndef FG_BASE_WORDS_H
#define FG_BASE_WORDS_H

enum {
    FG_MAX_WORDS = 16,
};

typedef struct {
    int count;
    const char *words[FG_MAX_WORDS];
} fg_words;

/* The position of a word in a list that is written "a|b|c"; -1 if it is not there. */
int fg_word_position(const char *words, const char *word);

#endif
