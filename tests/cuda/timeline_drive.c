/* Runs native/cuda/timeline.c against the simulated driver on a made-up clock, so that days pass in
 * no time and every run is the same. Prints the worst error and the worst step backwards, in ns.
 *
 * usage: timeline_drive SECONDS GAP_SECONDS DRIFT_PPM LATER_DRIFT_PPM STALL_EVERY ANCHOR_DELAY_NS
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "simulator/simulator.h"
#include "timeline.h"

struct driver driver = {.stream_create = cuStreamCreateWithPriority,
                        .event_create = cuEventCreate,
                        .event_record = cuEventRecord,
                        .event_query = cuEventQuery};

static uint64_t now = 1000 * SECOND;
static long stall_every;

/* Each reading takes a moment, and now and then the thread is descheduled. */
uint64_t clock_monotonic(void) {
    now += 100 + random() % 900;
    if (stall_every && random() % stall_every == 0) now += random() % (4 * MILLISECOND);
    return now;
}

static uint64_t read_only(void) {
    return now;
}

cu_result driver_elapsed_ns(cu_event from, cu_event to, double *nanoseconds) {
    float milliseconds;
    TRY(cuEventElapsedTime(&milliseconds, from, to));
    *nanoseconds = milliseconds * 1e6;
    return CU_OK;
}

static int64_t place(struct timeline *timeline, cu_event event) {
    uint64_t time;
    cu_result result;
    while ((result = timeline_place(timeline, event, &time)) == CU_NOT_READY)
        now += MILLISECOND;
    if (result != CU_OK) abort();
    return (int64_t)time;
}

int main(int count, char **arguments) {
    uint64_t length = atof(arguments[1]) * SECOND, gap = atof(arguments[2]) * SECOND, start = now;
    stall_every = atol(arguments[5]);
    prctl(PR_SET_NAME, "tracekit-gpu");
    sim_set_clock(read_only);
    sim_set_drift(atof(arguments[3]));
    sim_set_latency(2000, atol(arguments[6]));
    sim_set_device(0);
    struct timeline timeline = {0};
    cu_event first, second;
    cuEventCreate(&first, 0);
    cuEventCreate(&second, 0);
    int64_t worst_error = 0, worst_step_back = 0;
    for (; now < start + length; now += gap) {
        if (now > start + length / 2) sim_set_drift(atof(arguments[4]));
        /* Two events a microsecond apart, which the collector sees in different passes. */
        int64_t truth = (int64_t)sim_stream_time(0);
        cuEventRecord(first, 0);
        now += MICROSECOND;
        cuEventRecord(second, 0);
        now += MILLISECOND / 2;
        int64_t placed = place(&timeline, first);
        now += MILLISECOND;
        int64_t step_back = placed - place(&timeline, second);
        worst_error = MAX_OF(worst_error, llabs(placed - truth));
        worst_step_back = MAX_OF(worst_step_back, step_back);
    }
    printf("%ld %ld\n", worst_error, worst_step_back);
}
