/* Ranges and marks as NVTX calls. A tool may do anything in a call, so each keeps errno. */
#include "nvtx.h"

#ifndef TRACEKIT_WITHOUT_NVTX
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* nvtxDomainIsEnabled() would say no for a tool that takes ranges but refuses extensions. */
static int tool_takes_events(void) {
    const volatile nvtxGlobals_t *table = &NVTX_VERSIONED_IDENTIFIER(nvtxGlobals);
    return table->nvtxDomainRangePushEx_impl_fnptr || table->nvtxDomainRangeStartEx_impl_fnptr ||
           table->nvtxDomainMarkEx_impl_fnptr;
}

int nvtx_start(void *context, tk_error *error) {
    (void)context;
    nvtxInitialize(NULL);
    if (!tool_takes_events()) {
        (void)snprintf(error->message, sizeof error->message,
                       "NVTX_INJECTION64_PATH is %s, which did not load as an NVTX tool; correct "
                       "it or unset it",
                       getenv("NVTX_INJECTION64_PATH"));
        return -1;
    }
    nvtx_attach_counters();
    /* A profiler keeps names by process, so a forked child must give them all again. */
    static pid_t owner;
    if (owner && owner != getpid()) {
        nvtx_forget_handles();
        nvtx_forget_counters();
    }
    owner = getpid();
    return 0;
}

static void set_payload(nvtxEventAttributes_t *attributes, tk_value number) {
    switch (number.type) {
    case TK_VALUE_I64:
    case TK_VALUE_BOOL:
        attributes->payloadType = NVTX_PAYLOAD_TYPE_INT64;
        attributes->payload.llValue =
            number.type == TK_VALUE_BOOL ? !!number.as.i64 : number.as.i64;
        break;
    case TK_VALUE_U64:
        attributes->payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
        attributes->payload.ullValue = number.as.u64;
        break;
    case TK_VALUE_F64:
        attributes->payloadType = NVTX_PAYLOAD_TYPE_DOUBLE;
        attributes->payload.dValue = number.as.f64;
        break;
    case TK_VALUE_I32:
        attributes->payloadType = NVTX_PAYLOAD_TYPE_INT32;
        attributes->payload.iValue = (int32_t)number.as.i64;
        break;
    case TK_VALUE_U32:
        attributes->payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT32;
        attributes->payload.uiValue = (uint32_t)number.as.u64;
        break;
    case TK_VALUE_F32:
        attributes->payloadType = NVTX_PAYLOAD_TYPE_FLOAT;
        attributes->payload.fValue = (float)number.as.f64;
        break;
    default:
        break;
    }
}

struct description {
    nvtxEventAttributes_t attributes;
    char name[TK_NAME_BYTES + 1];
};

static const nvtxEventAttributes_t *describe(struct description *out, const tk_event *event) {
    nvtxEventAttributes_t *attributes = &out->attributes;
    *attributes = (nvtxEventAttributes_t){
        .version = NVTX_VERSION,
        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
        .colorType = NVTX_COLOR_ARGB,
        .color = event->flags & TK_EVENT_COLOR ? event->color : tk_channel_color(event->channel),
        .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
        .message.registered = nvtx_registered_name(event),
    };
    if (!attributes->message.registered) {
        tk_clean_text(out->name, sizeof out->name, event->name, event->name_size);
        attributes->messageType = NVTX_MESSAGE_TYPE_ASCII;
        attributes->message.ascii = out->name;
    }
    if (event->flags & TK_EVENT_CATEGORY) {
        attributes->category = event->category;
        if (event->category_name) nvtx_name_category(event);
    }
    if (event->flags & TK_EVENT_PAYLOAD) set_payload(attributes, event->payload->number);
    return attributes;
}

void nvtx_begin(void *context, const tk_event *range, uint64_t *cookie) {
    (void)context;
    int saved_errno = errno;
    struct description description;
    nvtxDomainHandle_t domain = nvtx_domain(range->channel);
    if (range->scope == TK_SCOPE_THREAD)
        nvtxDomainRangePushEx(domain, describe(&description, range));
    else
        *cookie = nvtxDomainRangeStartEx(domain, describe(&description, range));
    errno = saved_errno;
}

void nvtx_end(void *context, const tk_event *range, const tk_ending *ending, uint64_t cookie) {
    (void)context, (void)ending;
    int saved_errno = errno;
    if (range->scope == TK_SCOPE_THREAD)
        nvtxDomainRangePop(nvtx_domain(range->channel));
    else
        nvtxDomainRangeEnd(nvtx_domain(range->channel), cookie);
    errno = saved_errno;
}

void nvtx_mark(void *context, const tk_event *mark) {
    (void)context;
    int saved_errno = errno;
    struct description description;
    nvtxDomainHandle_t domain = nvtx_domain(mark->channel);
    nvtxDomainMarkEx(domain, describe(&description, mark));
    errno = saved_errno;
}

void nvtx_name_thread(void *context, uint32_t thread_id, const char *name) {
    (void)context;
    nvtxNameOsThreadA(thread_id, name);
}

#endif
