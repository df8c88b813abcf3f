/* What a user asks of a scorer. */
#ifndef FG_METRICS_OPTIONS_H
#define FG_METRICS_OPTIONS_H

/* What the user did not give is NULL or 0. */
typedef struct {
    const char *features;  /* the name of a network in the user's cache, or its file */
    const char *reference; /* of `generate` */
    const char *metrics;   /* names with commas between them */
    const char *save_stats, *save_features;
    int crop;
} fg_score_options;

#endif
