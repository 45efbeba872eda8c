/* Places a context's events on CLOCK_MONOTONIC. Only its collector uses a timeline. */
#ifndef TRACEKIT_TIMELINE_H
#define TRACEKIT_TIMELINE_H

#include "driver.h"

/* All zero is a new one. Times are the host's, and 0 is never. */
struct timeline {
    cu_stream stream;
    cu_event anchor;
    uint64_t anchor_time;
    double correction; /* still to be added to `anchor_time` */
    uint64_t renewed_at;
    uint64_t used_at;

    cu_event next_anchor;
    uint64_t sent_at;      /* 0 unless `next_anchor` is on its way */
    uint64_t last_pending; /* it was reached after this */

    double drift; /* what the host's clock gains in one unit of the GPU's */
    double drift_baseline;
    uint64_t sharp_time; /* of the latest sharp anchor */
    double since_sharp;  /* GPU time from that to `anchor` */
};

/* The time at which the GPU reached an event that has completed. CU_NOT_READY means ask again. */
cu_result timeline_place(struct timeline *timeline, cu_event event, uint64_t *time);

#endif
