/* What the benchmarks' C programs share. */
#include <stdio.h>
#include <time.h>

static inline double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

/* Lowers `best` to the statement's mean cost in this round, if that is less. */
#define TIME(best, repeats, statement)                                                             \
    do {                                                                                           \
        double started = now_ns();                                                                 \
        for (int repeat = 0; repeat < (repeats); repeat++) {                                       \
            statement;                                                                             \
        }                                                                                          \
        double cost = (now_ns() - started) / (repeats);                                            \
        if ((best) == 0 || cost < (best)) (best) = cost;                                           \
    } while (0)
