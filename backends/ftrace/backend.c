/* The ftrace backend: one line an event, in the grammar that Perfetto and systrace parse.
 *
 *     B|pid|channel.name   E|pid      a range on a thread; E closes the thread's innermost B
 *     S|pid|channel.name|cookie   F   any other range; F repeats all three fields
 *     I|pid|channel.name              a mark
 *     C|pid|channel.name|integer      a sample
 *
 * Writes fail while tracing is off. A range whose first line failed gets no second, and an E that
 * failed is owed: it goes before the thread's next line, or later ranges would nest wrongly. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "marker.h"

/* The oldest kernels cut a line at 1,024 bytes. The longest here has under half of that. */
enum { LINE_BYTES = 512, SHORT_TEXT_BYTES = 64 };
/* A cookie is serial << EPOCH_BITS | epoch, or 0 if the range's first line was not written. */
enum { EPOCH_BITS = 16, EPOCH_MASK = (1 << EPOCH_BITS) - 1 };

/* Returns cost more after a system call, so each event function is made one piece. */
#define FLATTEN __attribute__((flatten))

static struct {
    char text[16]; /* "|pid|" */
    size_t size;
} process;

static atomic_uint_least64_t last_serial;
static _Atomic(char *) track_names[TK_MAX_COUNTERS]; /* made at the first sample, and kept */

static __thread struct {
    unsigned ends;
    unsigned epoch;
} owed;
static atomic_bool was_ever_owed; /* by any thread; quicker to read than a thread-local */

static int start(void *context, tk_error *error) {
    (void)context;
    /* Written only in a new process, when no other thread can be reading it. */
    char text[sizeof process.text] = "";
    int size = snprintf(text, sizeof text, "|%d|", getpid());
    if (strcmp(text, process.text) != 0) {
        memcpy(process.text, text, sizeof text);
        process.size = (size_t)size;
    }
    return marker_open(tk_backend_setting("ftrace_path"), error);
}

static char *put_phase(char *out, char phase) {
    *out++ = phase;
    memcpy(out, process.text, sizeof process.text);
    return out + process.size;
}

/* The grammar has no escapes, so '?' stands for a pipe and for anything that could end a line or
 * steer a terminal. */
static __attribute__((noinline)) char *put_unusual_text(char *out, const char *text, size_t size) {
    const uint8_t *bytes = (const uint8_t *)text;
    for (size_t at = 0; at < size; at++) {
        uint8_t byte = bytes[at];
        bool is_c1_control = byte == 0xC2 && at + 1 < size && bytes[at + 1] < 0xA0;
        out[at] = (char)(byte < ' ' || byte == '|' || byte == 0x7F || is_c1_control ? '?' : byte);
    }
    return out + tk_clean_text(out, size + 1, out, size);
}

/* Returns the end of what was put, which is at most `size` bytes. */
static char *put_text(char *out, const char *text, size_t size) {
    for (size_t at = 0; at < size; at++) {
        uint8_t byte = (uint8_t)text[at];
        if (byte < ' ' || byte >= '|') return put_unusual_text(out, text, size);
        out[at] = (char)byte;
    }
    return out + size;
}

static char *put_name(char *out, tk_channel_t channel, const char *name, size_t size) {
    out = stpcpy(out, tk_channel_name(channel));
    *out++ = '.';
    return put_text(out, name, size);
}

static char *put_number_field(char *out, int64_t number) {
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    *out++ = '|';
    if (number < 0) *out++ = '-';
    char *end = out + 1;
    for (uint64_t power = 10; power <= rest; power *= 10)
        end++;
    for (char *digit = end; digit > out; rest /= 10)
        *--digit = (char)('0' + rest % 10);
    return end;
}

static bool write_end(void) {
    char line[1 + sizeof process.text], *end = put_phase(line, 'E');
    end[-1] = '\n';
    return marker_write(line, (size_t)(end - line));
}

static bool pay_owed_ends(void) {
    if (!was_ever_owed) return true;
    if (owed.epoch != marker_epoch) owed.ends = 0;
    while (owed.ends && write_end())
        owed.ends--;
    return owed.ends == 0;
}

static bool send_line(char *line, char *end) {
    *end++ = '\n';
    if (pay_owed_ends() && marker_write(line, (size_t)(end - line))) return true;
    tk_backend_lost(1);
    return false;
}

/* A `serial` of 0 leaves that field out. */
static bool send_event(char phase, const tk_event *event, uint64_t serial) {
    char line[LINE_BYTES];
    char *end = put_name(put_phase(line, phase), event->channel, event->name, event->name_size);
    return send_line(line, serial ? put_number_field(end, (int64_t)serial) : end);
}

static FLATTEN void begin(void *context, const tk_event *range, uint64_t *cookie) {
    (void)context;
    bool is_stacked = range->scope == TK_SCOPE_THREAD;
    uint64_t serial = is_stacked ? 1 : ++last_serial, epoch = marker_epoch & EPOCH_MASK;
    bool is_written = is_stacked ? send_event('B', range, 0) : send_event('S', range, serial);
    *cookie = is_written ? serial << EPOCH_BITS | epoch : 0;
}

static FLATTEN void end(void *context, const tk_event *range, const tk_ending *ending,
                        uint64_t cookie) {
    (void)context, (void)ending;
    unsigned epoch = marker_epoch;
    if (!cookie || (cookie ^ epoch) & EPOCH_MASK) {
        tk_backend_lost(1);
    } else if (range->scope != TK_SCOPE_THREAD) {
        send_event('F', range, cookie >> EPOCH_BITS);
    } else if (!pay_owed_ends() || !write_end()) {
        /* Counted even if it is paid, because its time will be wrong. */
        tk_backend_lost(1);
        owed.ends++;
        owed.epoch = epoch;
        was_ever_owed = true;
    }
}

static FLATTEN void mark(void *context, const tk_event *event) {
    (void)context;
    send_event('I', event, 0);
}

/* Samples are integers here, so scaling one would lose digits: the scale goes in the name. A
 * fraction of one would round to nothing, and goes in millionths. */
static double steps_per_sample(const tk_counter_info *counter) {
    return counter->attrs.flags & TK_COUNTER_NORMALIZE ? 1e6 : 1;
}

/* "channel.name", "channel.name (ms)" or "channel.name (0.001 s)". NULL if there is no memory. */
static __attribute__((cold, noinline)) const char *name_track(const tk_counter_info *counter) {
    const char *unit = counter->attrs.unit ? counter->attrs.unit : "";
    double step = counter->attrs.scale / steps_per_sample(counter);
    char scale[32] = "", whole[TK_NAME_BYTES + SHORT_TEXT_BYTES + sizeof scale + 4];
    if (step != 1) (void)snprintf(scale, sizeof scale, "%.9g%s", step, unit[0] ? " " : "");
    if (scale[0] || unit[0])
        (void)snprintf(whole, sizeof whole, "%s (%s%s)", counter->name, scale, unit);
    else
        (void)snprintf(whole, sizeof whole, "%s", counter->name);
    char clean[LINE_BYTES], *known = NULL;
    char *made = strndup(clean, put_name(clean, counter->channel, whole, strlen(whole)) - clean);
    if (atomic_compare_exchange_strong(&track_names[counter->index], &known, made)) return made;
    free(made);
    return known;
}

/* False if no int64_t is near it. A delta counter shows its running total. */
static bool integer_of(const tk_counter_sample *sample, int64_t *integer) {
    tk_value value = sample->value;
    if (sample->counter->attrs.flags & TK_COUNTER_DELTA) value = tk_f64(sample->total);
    *integer = value.as.i64;
    if (value.type != TK_VALUE_F64) return value.type == TK_VALUE_I64 || *integer >= 0;
    double real = value.as.f64 * steps_per_sample(sample->counter);
    if (!(fabs(real) < 0x1p63)) return false;
    *integer = (int64_t)real;
    *integer += (int64_t)(2 * (real - (double)*integer)); /* halves go away from zero */
    return true;
}

static FLATTEN void sample(void *context, const tk_counter_sample *sample) {
    (void)context;
    int64_t integer;
    const char *name = track_names[sample->counter->index];
    if (!name) name = name_track(sample->counter);
    if (!name || !integer_of(sample, &integer)) {
        tk_backend_lost(1);
        return;
    }
    char line[LINE_BYTES];
    send_line(line, put_number_field(stpcpy(put_phase(line, 'C'), name), integer));
}

static void flush(void *context) {
    (void)context;
    pay_owed_ends();
}

const tk_backend ftrace_backend = {
    .size = sizeof(tk_backend),
    .version = TK_VERSION,
    .name = "ftrace",
    .flags = TK_BACKEND_STACK_PER_THREAD,
    .start = start,
    .stop = flush,
    .flush = flush,
    .begin = begin,
    .end = end,
    .mark = mark,
    .sample = sample,
};
