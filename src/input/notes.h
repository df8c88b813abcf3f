/* What a reader skipped or assumed, kept for the program to print. */
#ifndef FG_INPUT_NOTES_H
#define FG_INPUT_NOTES_H

#include "base/error.h"

#include <assert.h>
#include <stdbool.h>

enum {
    FG_MAX_INPUT_NOTES = 12, /* no reader has more kinds of notes than this */
};

typedef struct {
    bool is_warning;
    fg_error text;
} fg_note;

typedef struct {
    int count;
    fg_note items[FG_MAX_INPUT_NOTES];
} fg_notes;

/* Adds a note, whose text the caller sets with fg_error_set. */
static inline fg_error *fg_notes_add(fg_notes *notes, bool is_warning) {
    assert(notes->count < FG_MAX_INPUT_NOTES);
    notes->items[notes->count].is_warning = is_warning;
    return &notes->items[notes->count++].text;
}

#endif
