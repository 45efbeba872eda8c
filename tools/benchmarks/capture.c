/* Prints the nanoseconds that a range takes in the way that the argument names or, for "start", the
 * time at which the first event had been recorded. */
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <tracekit.h>

enum { ROUNDS = 20, RANGES = 20000 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

#define MEASURE(way, ...)                                                                          \
    for (int round = 0; round < ROUNDS && strcmp(arguments[1], way) == 0; round++) {               \
        double start = now();                                                                      \
        for (int range = 0; range < RANGES; range++) {                                             \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        double each = (now() - start) / RANGES;                                                    \
        if (round == 0 || each < best) best = each;                                                \
    }

int main(int count, char **arguments) {
    if (count != 2) return 2;
    double best = 0;
    nvtxDomainHandle_t domain = nvtxDomainCreateA("Perception");
    nvtxEventAttributes_t registered = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                        .messageType = NVTX_MESSAGE_TYPE_REGISTERED};
    registered.message.registered = nvtxDomainRegisterStringA(domain, "detect");
    MEASURE("own", tk_begin(TK_CHANNEL_PERCEPTION, "detect"),
            tk_end(TK_CHANNEL_PERCEPTION, "detect"))
    MEASURE("text", nvtxRangePushA("detect"), nvtxRangePop())
    MEASURE("registered", nvtxDomainRangePushEx(domain, &registered), nvtxDomainRangePop(domain))
    if (strcmp(arguments[1], "start") == 0) {
        nvtxMarkA("started");
        best = now();
    }
    printf("result %f\n", best);
}
