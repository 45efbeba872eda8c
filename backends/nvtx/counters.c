/* Counters, through NVTX's counters extension.
 *
 * Every one is registered as a double. An NVTX counter has one type, a tracekit counter takes
 * integers and floats alike, and Nsight reads a sample of the wrong type as raw bits. */
#include "nvtx.h"

#ifndef TRACEKIT_WITHOUT_NVTX
#include <errno.h>
#include <math.h>
#include <nvtx3/nvToolsExtCounters.h>
#include <nvtx3/nvToolsExtSemanticsCounters.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

static struct counter {
    atomic_uint_least64_t id;
    _Atomic double factor; /* the part of the scale that NVTX cannot apply; 0 until registered */
} counters[TK_MAX_COUNTERS];

/* Left to the first sample, this would load the tool there while other threads spin. */
void nvtx_attach_counters(void) {
    NVTX_EXT_COUNTERS_VERSIONED_ID(nvtxExtCountersInitOnce)();
}

void nvtx_forget_counters(void) {
    memset(counters, 0, sizeof counters);
}

static double real_of(tk_value number) {
    return number.type == TK_VALUE_F64   ? number.as.f64
           : number.type == TK_VALUE_U64 ? (double)number.as.u64
                                         : (double)number.as.i64;
}

/* NVTX's scale is a ratio of unsigned integers. This finds one by continued fractions. */
static bool set_scale(nvtxSemanticsCounter_t *meaning, double scale) {
    const double largest = 0x1p63, tolerance = 0x1p-50;
    double top = 1, bottom = 0, last_top = 0, last_bottom = 1;
    for (double rest = scale; rest > 0 && rest < largest;) {
        /* Rounding can leave the reciprocal of 1e-9 just short of a whole number. */
        double whole = (double)(uint64_t)(rest * (1 + tolerance));
        double next_top = whole * top + last_top, next_bottom = whole * bottom + last_bottom;
        last_top = top, last_bottom = bottom, top = next_top, bottom = next_bottom;
        if (top >= largest || bottom >= largest) break;
        if (fabs(top / bottom - scale) <= 2 * tolerance * scale) {
            meaning->unitScaleNumerator = (uint64_t)top;
            meaning->unitScaleDenominator = (uint64_t)bottom;
            return true;
        }
        rest = 1 / (rest - whole);
    }
    return false;
}

static void set_limits(nvtxSemanticsCounter_t *meaning, const tk_counter_attrs *attrs,
                       double factor) {
    tk_value min = factor > 0 ? attrs->min : attrs->max, max = factor > 0 ? attrs->max : attrs->min;
    if (min.type != TK_VALUE_NONE) {
        meaning->flags |= NVTX_COUNTER_FLAG_LIMIT_MIN;
        meaning->min.f64 = real_of(min) * factor;
    }
    if (max.type != TK_VALUE_NONE) {
        meaning->flags |= NVTX_COUNTER_FLAG_LIMIT_MAX;
        meaning->max.f64 = real_of(max) * factor;
    }
    if (meaning->flags & NVTX_COUNTER_FLAG_LIMITS) meaning->limitType = NVTX_COUNTER_LIMIT_F64;
}

/* NVTX counts "since start" as a type of value, not as a time scope. */
static uint64_t flags_of(const tk_counter_attrs *attrs) {
    uint64_t type = attrs->flags & TK_COUNTER_DELTA ? NVTX_COUNTER_FLAG_VALUETYPE_DELTA
                    : attrs->time_scope == TK_TIME_SINCE_START
                        ? NVTX_COUNTER_FLAG_VALUETYPE_DELTA_SINCE_START
                        : NVTX_COUNTER_FLAG_VALUETYPE_ABSOLUTE;
    static const uint64_t interpolation[] = {
        [TK_TIME_POINT] = NVTX_COUNTER_FLAG_INTERPOLATION_POINT,
        [TK_TIME_SINCE_LAST] = NVTX_COUNTER_FLAG_INTERPOLATION_SINCE_LAST,
        [TK_TIME_UNTIL_NEXT] = NVTX_COUNTER_FLAG_INTERPOLATION_UNTIL_NEXT,
        [TK_TIME_SINCE_START] = NVTX_COUNTER_FLAG_INTERPOLATION_POINT};
    return type | interpolation[attrs->time_scope];
}

/* Of threads that race here, all use the first one's id. */
static void register_counter(struct counter *counter, const tk_counter_info *info) {
    nvtxSemanticsCounter_t meaning = {
        .header = {sizeof meaning, NVTX_SEMANTIC_ID_COUNTERS_V1, NVTX_COUNTER_SEMANTIC_VERSION,
                   NULL},
        .flags = flags_of(&info->attrs),
        .unit = info->attrs.unit,
        .unitScaleNumerator = 1,
        .unitScaleDenominator = 1,
    };
    double factor = set_scale(&meaning, info->attrs.scale) ? 1 : info->attrs.scale;
    set_limits(&meaning, &info->attrs, factor);
    nvtxCounterAttr_t attributes = {
        .structSize = sizeof attributes,
        .schemaId = NVTX_PAYLOAD_ENTRY_TYPE_DOUBLE,
        .name = info->name,
        .scopeId = NVTX_SCOPE_CURRENT_SW_PROCESS,
        .semantics = &meaning.header,
    };
    uint64_t none = NVTX_COUNTER_ID_NONE;
    atomic_compare_exchange_strong(&counter->id, &none,
                                   nvtxCounterRegister(nvtx_domain(info->channel), &attributes));
    counter->factor = factor;
}

void nvtx_sample(void *context, const tk_counter_sample *sample) {
    (void)context;
    int saved_errno = errno;
    const tk_counter_info *info = sample->counter;
    struct counter *counter = &counters[info->index];
    if (counter->factor == 0) register_counter(counter, info);
    double value = real_of(sample->value) * counter->factor;
    /* Not nvtxCounterSampleNoValue(): Nsight exports its reason code as if it were the value. */
    if (counter->id == NVTX_COUNTER_ID_NONE || !isfinite(value))
        tk_backend_lost(1);
    else
        nvtxCounterSampleFloat64(nvtx_domain(info->channel), counter->id, value);
    errno = saved_errno;
}

#endif
