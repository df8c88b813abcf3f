/* Progress, and numbers in words. */
#include "cli/progress.h"
#include "base/clock.h"
#include "job/log.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

fg_short_text fg_text_of_count(uint64_t count) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    fg_short_text result = {""};
    char *end = result.text;
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *end++ = ',';
        *end++ = digits[i];
    }
    return result;
}

fg_short_text fg_text_of_seconds(double seconds) {
    fg_short_text result;
    unsigned whole = seconds < 4e9 ? (unsigned)seconds : 4000000000U;
    if (whole < 60)
        snprintf(result.text, sizeof result.text, "%.*f s", whole < 10 ? 2 : 0, seconds);
    else if (whole < 3600)
        snprintf(result.text, sizeof result.text, "%u min %u s", whole / 60, whole % 60);
    else
        snprintf(result.text, sizeof result.text, "%u h %u min", whole / 3600, whole / 60 % 60);
    return result;
}

fg_short_text fg_text_of_rate(double images_per_second) {
    fg_short_text result;
    if (images_per_second >= 10 || images_per_second <= 0)
        snprintf(result.text, sizeof result.text, "%.26s/s",
                 fg_text_of_count((uint64_t)(images_per_second + 0.5)).text);
    else if (images_per_second >= 1)
        snprintf(result.text, sizeof result.text, "%.1f/s", images_per_second);
    else
        snprintf(result.text, sizeof result.text, "%.20s an image",
                 fg_text_of_seconds(1 / images_per_second).text);
    return result;
}

fg_short_text fg_text_of_bytes(uint64_t bytes) {
    fg_short_text result;
    const char *prefix = "kMGTPE";
    double size = (double)bytes / 1000;
    for (; size >= 999.95; prefix++)
        size /= 1000;
    snprintf(result.text, sizeof result.text, "%.1f %cB", size, *prefix);
    return result;
}

static const double redraw_seconds = 0.2;
static const double first_line_seconds = 10;
static const double line_seconds = 60;

fg_progress fg_progress_start(uint64_t total) {
    fg_progress progress = {.total = total,
                            .shown = fg_log_is_shown(),
                            .on_terminal = isatty(STDERR_FILENO),
                            .begin = fg_clock_seconds()};
    progress.due = progress.begin + (progress.on_terminal ? redraw_seconds : first_line_seconds);
    return progress;
}

static void draw_bar(double share, const char *text) {
    static const char full[] = "####################";
    const int width = sizeof full - 1;
    char line[256];
    snprintf(line, sizeof line, "[%-*.*s] %s", width, (int)(share * width + 0.5), full, text);
    struct winsize window = {0};
    bool has_width = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 1;
    fprintf(stderr, "\r%.*s\033[K", has_width ? window.ws_col - 1 : (int)sizeof line, line);
    fflush(stderr);
}

void fg_progress_update(void *context, uint64_t written, double computed) {
    fg_progress *progress = context;
    double total = (double)progress->total;
    double done = fmin(fmax(computed, (double)written), total);
    double now = fg_clock_seconds();
    if (!progress->shown || done == 0 || now < progress->due)
        return;
    double share = done / total;
    double rate = done / (now - progress->begin);
    char text[192];
    snprintf(text, sizeof text, "%s of %s images (%d%%), %s, %s left", fg_text_of_count(written).text,
             fg_text_of_count(progress->total).text, (int)(100 * share), fg_text_of_rate(rate).text,
             fg_text_of_seconds((total - done) / rate).text);
    if (progress->on_terminal)
        draw_bar(share, text);
    else
        fprintf(stderr, "%s\n", text);
    progress->drawn = progress->on_terminal;
    progress->due = now + (progress->on_terminal ? redraw_seconds : line_seconds);
}

void fg_progress_finish(fg_progress *progress) {
    if (progress->drawn)
        fputs("\r\033[K", stderr);
    fflush(stderr);
    progress->drawn = false;
}
