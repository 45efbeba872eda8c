/* Calls that Python makes through cffi, beside those of tracekit.h. Exported, but not public.
 * The build reads the declarations of every bridge.h, so they must be plain C. */
#ifndef TRACEKIT_BRIDGE_H
#define TRACEKIT_BRIDGE_H

#include <stdbool.h>

#include "tracekit.h"

/* tk_configure() fails with this when there is no setting of that name. */
enum { TK_CORE_UNKNOWN_SETTING = -2 };

/* The nth variable's name, or NULL; and its value in the process's own environment. */
TK_EXPORT const char *tk_core_variable_name(uint32_t index);
TK_EXPORT const char *tk_core_variable(uint32_t index);
/* Whether the setting's text is good. Changes nothing and starts nothing. */
TK_EXPORT int tk_core_check_setting(const char *name, const char *value, tk_error *error);
TK_EXPORT int tk_core_parse_size(const char *text, uint64_t *bytes, tk_error *error);
/* Writes the filter that `adjustment` makes of `filter`, with every level spelled out. */
TK_EXPORT int tk_core_adjust_filter(const char *level, const char *filter, const char *adjustment,
                                    char *out, size_t capacity, tk_error *error);
/* Writes `adjustment` after `earlier`, in one spelling and without what no longer has an effect. */
TK_EXPORT int tk_core_merge_adjustments(const char *earlier, const char *adjustment, char *out,
                                        size_t capacity, tk_error *error);
TK_EXPORT void tk_core_count_loss(uint32_t cause, uint64_t count);

/* While there are subscribers, a ring in memory stands in for a missing file. */
TK_EXPORT void tk_core_add_subscribers(int count);
TK_EXPORT uint64_t tk_core_process_id(void);
/* 0 if the process has no ring. */
TK_EXPORT uint64_t tk_core_ring_id(void);

TK_EXPORT int tk_core_snapshot_file(const char *source, const char *path, double last_seconds,
                                    tk_error *error);

/* A follower takes each event of a ring once. One thread uses it at a time. */
struct tk_core_follower;
TK_EXPORT struct tk_core_follower *tk_core_follow_file(const char *path, tk_error *error);
TK_EXPORT struct tk_core_follower *tk_core_follow_own_ring(tk_error *error);
TK_EXPORT void tk_core_follower_close(struct tk_core_follower *follower);
/* Events that were overwritten before they could be taken. */
TK_EXPORT uint64_t tk_core_follower_missed(const struct tk_core_follower *follower);
TK_EXPORT uint64_t tk_core_follower_ring_id(const struct tk_core_follower *follower);
TK_EXPORT uint32_t tk_core_follower_chunk_size(const struct tk_core_follower *follower);
TK_EXPORT bool tk_core_follower_has_writers(const struct tk_core_follower *follower);
/* Copies one process's chunks that have new slots. Fewer than `capacity` means the pass is over. */
TK_EXPORT uint32_t tk_core_follower_take(struct tk_core_follower *follower, uint64_t process_id,
                                         char *chunks, uint32_t *first_new_slots,
                                         uint32_t capacity);
TK_EXPORT int tk_core_follower_start_part(struct tk_core_follower *follower, const char *path,
                                          uint64_t size, tk_error *error);
/* Adds what is new to the current part. Returns 1 if it is full. */
TK_EXPORT int tk_core_follower_record(struct tk_core_follower *follower, tk_error *error);

#endif
