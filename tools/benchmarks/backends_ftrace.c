/* Times ftrace events, and bare writes of the same lines, in turns. Prints nanoseconds as JSON. */
#include <fcntl.h>
#include <stdlib.h>
#include <tracekit.h>
#include <unistd.h>

#include "c_timing.h"

enum { ROUNDS = 300, REPEATS = 1000, CHANNEL = TK_CHANNEL_PERCEPTION };

struct line {
    char text[64];
    ssize_t size;
};

static int marker;

static struct line line_of(const char *format) {
    struct line line;
    line.size = snprintf(line.text, sizeof line.text, format, getpid());
    return line;
}

static void put(const struct line *line) {
    if (write(marker, line->text, (size_t)line->size) != line->size) abort();
}

int main(void) {
    marker = open(getenv("TRACEKIT_FTRACE_PATH"), O_WRONLY);
    if (!tk_enabled(CHANNEL, TK_LEVEL_INFO)) return 1;
    struct line b = line_of("B|%d|perception.detect\n"), e = line_of("E|%d\n"),
                s = line_of("S|%d|perception.detect|100000\n"),
                f = line_of("F|%d|perception.detect|100000\n"),
                i = line_of("I|%d|perception.detect\n"),
                c = line_of("C|%d|perception.depth|1234\n");
    tk_counter_t depth = tk_counter(CHANNEL, "depth", NULL);
    double ours[4] = {0}, bare[4] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        TIME(ours[0], REPEATS, tk_begin(CHANNEL, "detect"); tk_end(CHANNEL, "detect"));
        TIME(bare[0], REPEATS, put(&b); put(&e));
        TIME(ours[1], REPEATS, tk_async_finish(tk_async_begin(CHANNEL, "detect", NULL), NULL));
        TIME(bare[1], REPEATS, put(&s); put(&f));
        TIME(ours[2], REPEATS, tk_mark(CHANNEL, "detect"));
        TIME(bare[2], REPEATS, put(&i));
        TIME(ours[3], REPEATS, tk_sample(depth, tk_i64(1234)));
        TIME(bare[3], REPEATS, put(&c));
    }
    const char *names[] = {"range", "async range", "mark", "sample"};
    for (int kind = 0; kind < 4; kind++)
        printf("%s\"%s\": [%g, %g]", kind ? ", " : "{", names[kind], ours[kind], bare[kind]);
    printf("}\n");
}
