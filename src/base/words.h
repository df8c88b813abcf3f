/* A short list of strings, such as the values of a repeated option. */
#ifndef FG_BASE_WORDS_H
#define FG_BASE_WORDS_H

enum {
    FG_MAX_WORDS = 16,
};

typedef struct {
    int count;
    const char *words[FG_MAX_WORDS];
} fg_words;

#endif
