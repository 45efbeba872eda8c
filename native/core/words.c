/* Numbers, sizes, durations, levels and lists as people type them. Nothing here heeds the locale.
 */
#include <stdio.h>

#include "bridge.h"
#include "settings.h"

static char lower(char letter) {
    return (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
}

static bool is_space(char letter) {
    return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

struct text text_trim(struct text text) {
    while (text.size > 0 && is_space(text.bytes[text.size - 1]))
        text.size--;
    for (; text.size > 0 && is_space(text.bytes[0]); text.size--)
        text.bytes++;
    return text;
}

bool text_is(struct text text, const char *word) {
    for (size_t i = 0; i < text.size; i++)
        if (!word[i] || lower(text.bytes[i]) != lower(word[i])) return false;
    return word[text.size] == '\0';
}

bool list_next(struct text *list, struct text *item) {
    while (list->size > 0) {
        const char *comma = memchr(list->bytes, ',', list->size);
        size_t size = comma ? (size_t)(comma - list->bytes) : list->size;
        *item = text_trim((struct text){list->bytes, size});
        size += comma != NULL;
        *list = (struct text){list->bytes + size, list->size - size};
        if (item->size > 0) return true;
    }
    return false;
}

bool parse_unsigned(struct text text, unsigned base, uint64_t *number) {
    static const char digits[] = "0123456789abcdef";
    *number = 0;
    for (size_t i = 0; i < text.size; i++) {
        const char *digit = memchr(digits, lower(text.bytes[i]), base);
        if (!digit || __builtin_mul_overflow(*number, base, number) ||
            __builtin_add_overflow(*number, (uint64_t)(digit - digits), number))
            return false;
    }
    return text.size > 0;
}

struct unit {
    const char *spellings;
    uint64_t factor;
};

static bool parse_quantity(struct text text, const struct unit *units, uint64_t *result) {
    text = text_trim(text);
    double number = 0, divisor = 1;
    size_t at = 0, digits = 0;
    for (bool is_fraction = false; at < text.size; at++) {
        char letter = text.bytes[at];
        if (letter == '.' && !is_fraction) {
            is_fraction = true;
        } else if (letter >= '0' && letter <= '9') {
            number = number * 10 + (letter - '0');
            divisor *= is_fraction ? 10 : 1;
            digits++;
        } else if (letter != '_') {
            break;
        }
    }
    char unit[16] = "-"; /* stands for no unit */
    struct text rest = text_trim((struct text){text.bytes + at, text.size - at});
    if (digits == 0 || rest.size >= sizeof unit || text_is(rest, "-")) return false;
    if (rest.size > 0) memcpy(unit, rest.bytes, rest.size);
    for (; units->spellings; units++) {
        double value = number * (double)units->factor / divisor + 0.5;
        for (struct text list = text_of(units->spellings), spelling; list_next(&list, &spelling);)
            if (text_is(spelling, unit) && value < 0x1p63) {
                *result = (uint64_t)value;
                return true;
            }
    }
    return false;
}

int parse_size(struct text text, uint64_t *bytes, tk_error *error) {
    static const struct unit units[] = {{"-,b,bytes", 1},
                                        {"k,kb,ki,kib", 1ULL << 10},
                                        {"m,mb,mi,mib", 1ULL << 20},
                                        {"g,gb,gi,gib", 1ULL << 30},
                                        {"t,tb,ti,tib", 1ULL << 40},
                                        {0}};
    if (parse_quantity(text, units, bytes)) return 0;
    return fail(error, "'%.*s' is not a size; use a number with KiB, MiB or GiB, such as 64MiB",
                QUOTED(text));
}

int tk_core_parse_size(const char *text, uint64_t *bytes, tk_error *error) {
    return parse_size(text_of(text), bytes, error);
}

int parse_duration(struct text text, uint64_t *nanoseconds, tk_error *error) {
    static const struct unit units[] = {{"ns", 1},
                                        {"us,\xC2\xB5s,\xCE\xBCs,usec", MICROSECOND},
                                        {"ms,msec", MILLISECOND},
                                        {"s,sec,secs,second,seconds", SECOND},
                                        {"m,min,mins,minute,minutes", 60 * SECOND},
                                        {"h,hour,hours", 3600 * SECOND},
                                        {0}};
    if (parse_quantity(text, units, nanoseconds)) return 0;
    return fail(error,
                "'%.*s' is not a duration; use a number with us, ms, s or min, such as 250ms",
                QUOTED(text));
}

static const struct {
    const char *name;
    uint8_t level;
} levels[] = {{"off", TK_LEVEL_OFF},     {"critical", TK_LEVEL_CRITICAL},
              {"high", TK_LEVEL_HIGH},   {"info", TK_LEVEL_INFO},
              {"debug", TK_LEVEL_DEBUG}, {"verbose", TK_LEVEL_VERBOSE},
              {"all", TK_LEVEL_ALL}};

int parse_level(struct text text, uint8_t *level, tk_error *error) {
    text = text_trim(text);
    uint64_t number;
    if (!parse_unsigned(text, 10, &number)) number = UINT64_MAX;
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        if (text_is(text, levels[i].name)) number = levels[i].level;
    if (number > TK_LEVEL_ALL)
        return fail(error,
                    "'%.*s' is not a level; use off, critical, high, info, debug, verbose, all, or "
                    "0 to 100",
                    QUOTED(text));
    *level = (uint8_t)number;
    return 0;
}

const char *level_text(uint8_t level, char spare[4]) {
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        if (levels[i].level == level) return levels[i].name;
    (void)snprintf(spare, 4, "%u", level);
    return spare;
}

bool parse_channel_name(struct text text, char out[CHANNEL_NAME_BYTES]) {
    text = text_trim(text);
    if (text.size >= CHANNEL_NAME_BYTES) return false;
    for (size_t i = 0; i < text.size; i++)
        out[i] = lower(text.bytes[i]);
    out[text.size] = '\0';
    return channel_name_is_valid(out);
}
