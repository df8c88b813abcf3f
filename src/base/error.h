/* Failures travel up as a status and one line of text. Only the program prints them. */
#ifndef FG_BASE_ERROR_H
#define FG_BASE_ERROR_H

/* The values are the program's exit statuses. */
typedef enum {
    FG_OK = 0,
    FG_DIFFERENT = 1, /* `compare` found a difference */
    FG_BAD_INPUT = 2, /* bad usage or input */
    FG_FAILURE = 3,   /* failure at run time */
    FG_STOPPED = 75,  /* stopped by a signal; the run can be resumed */
} fg_status;

typedef struct {
    char message[1024];
} fg_error;

/* Stores one line: the file, the place, the value found and what was expected. */
void fg_error_set(fg_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Puts the formatted context and ": " before the stored line. */
void fg_error_prefix(fg_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* `return FG_FAIL(error, FG_BAD_INPUT, "%s: ...", path);`. A macro, so that analysers see the status. */
#define FG_FAIL(error, status, ...) (fg_error_set((error), __VA_ARGS__), (status))

/* Returns from the calling function if the call fails. For functions with nothing to clean up. */
#define FG_TRY(call)                                                                                         \
    do {                                                                                                     \
        fg_status try_status = (call);                                                                       \
        if (try_status != FG_OK)                                                                             \
            return try_status;                                                                               \
    } while (0)

#endif
