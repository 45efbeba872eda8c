/* Times a range from C into the ring and into LTTng, in turns. Prints nanoseconds as JSON. */
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "c_api_lttng.h"

#include <tracekit.h>

#include "c_timing.h"

/* A round is long enough to wrap both rings. */
enum { ROUNDS = 15, PAIRS = 300000, ON = TK_CHANNEL_PERCEPTION, OFF = TK_CHANNEL_COMM };

int main(void) {
    tk_disable(OFF);
    if (!lttng_ust_tracepoint_enabled(bench, begin) || !tk_enabled(ON, TK_LEVEL_INFO)) return 1;
    double lttng = 0, recorded = 0, filtered = 0, span = 0, idle_nvtx = 0, file_alone = 0;
    for (int round = 0; round < ROUNDS; round++) {
        TIME(lttng, PAIRS, lttng_ust_tracepoint(bench, begin, "detect");
             lttng_ust_tracepoint(bench, end, "detect"));
        TIME(recorded, PAIRS, tk_begin(ON, "detect"); tk_end(ON, "detect"));
        TIME(filtered, PAIRS, tk_begin(OFF, "detect"); tk_end(OFF, "detect"));
        TIME(span, PAIRS, tk_span_end(tk_span_begin(ON, "detect", NULL), NULL, NULL));
        if (tk_configure(&(tk_setting){"backends", "file,nvtx"}, 1, NULL) != 0) return 1;
        TIME(idle_nvtx, PAIRS, tk_begin(ON, "detect"); tk_end(ON, "detect"));
        if (tk_configure(&(tk_setting){"backends", "file"}, 1, NULL) != 0) return 1;
        TIME(file_alone, PAIRS, tk_begin(ON, "detect"); tk_end(ON, "detect"));
    }
    printf("{\"lttng\": %g, \"recorded\": %g, \"filtered\": %g, \"span\": %g, \"idle_nvtx\": %g, "
           "\"file_alone\": %g}\n",
           lttng, recorded, filtered, span, idle_nvtx, file_alone);
}
