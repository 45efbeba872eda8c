/* What the files of the NVTX backend share. */
#ifndef TRACEKIT_NVTX_H
#define TRACEKIT_NVTX_H

#include "tracekit_backend.h"

#ifndef TRACEKIT_WITHOUT_NVTX
#include <nvtx3/nvToolsExt.h>

/* events.c */

int nvtx_start(void *context, tk_error *error);
void nvtx_begin(void *context, const tk_event *range, uint64_t *cookie);
void nvtx_end(void *context, const tk_event *range, const tk_ending *ending, uint64_t cookie);
void nvtx_mark(void *context, const tk_event *mark);
void nvtx_name_thread(void *context, uint32_t thread_id, const char *name);

/* handles.c */

nvtxDomainHandle_t nvtx_domain(tk_channel_t channel);
/* The event's name as a registered string, or NULL if it is to be sent as text. */
nvtxStringHandle_t nvtx_registered_name(const tk_event *event);
void nvtx_name_category(const tk_event *event);
void nvtx_forget_handles(void);

/* counters.c */

void nvtx_sample(void *context, const tk_counter_sample *sample);
void nvtx_attach_counters(void);
void nvtx_forget_counters(void);

#endif
#endif
