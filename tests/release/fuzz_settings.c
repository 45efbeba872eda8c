/* Feeds the settings parser text made of its own words and of stray bytes.
 *
 * usage: fuzz_settings ROUNDS. Prints how many texts were accepted and how many refused. */
#include <bridge.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const words[] = {
    ",",  ",",         ",",    "=",     "=",     "-",     ".",
    " ",  "_",         "all",  "none",  "off",   "Debug", "50",
    "0",  "0x",        "4004", "1e9",   "64",    "MiB",   "k",
    "ms", "\xC2\xB5s", "comm", "lidar", "frame", "file",  "nvtx",
    "gc", ".so",       "/",    "\n",    "%n",    "\"",    "99999999999999999999999"};

static char *make_text(void) {
    static char text[1 << 17];
    size_t size = 0;
    for (int count = rand() % 200 ? rand() % 8 : rand() % 4000; count > 0; count--) {
        if (rand() % 16 == 0)
            text[size++] = (char)(rand() % 255 + 1);
        else if (rand() % 16 == 0)
            size += sprintf(text + size, "c%d,", rand() % 1000);
        else
            size = stpcpy(text + size, words[rand() % (sizeof words / sizeof *words)]) - text;
    }
    return strndup(text, size); /* exactly as long, for the sanitizer */
}

static void require(int holds, const char *claim, const char *text) {
    if (holds) return;
    fprintf(stderr, "not true that %s: %s\n", claim, text);
    exit(1);
}

static void check_filter(const char *text) {
    static char once[1 << 16], twice[1 << 16], merged[504];
    if (tk_core_adjust_filter("info", text, "", once, sizeof once, NULL) == 0)
        require(tk_core_adjust_filter("debug", once, "", twice, sizeof twice, NULL) == 0 &&
                    strcmp(once, twice) == 0,
                "a filter that is written out reads back the same", text);
    if (tk_core_merge_adjustments("-comm", text, merged, sizeof merged, NULL) == 0)
        require(tk_core_adjust_filter("info", "all", merged, once, sizeof once, NULL) == 0,
                "a merged adjustment applies", text);
}

int main(int count, char **arguments) {
    long verdicts[2] = {0};
    for (int rounds = count == 2 ? atoi(arguments[1]) : 0; rounds > 0; rounds--) {
        char *text = make_text();
        const char *variable;
        for (uint32_t index = 0; (variable = tk_core_variable_name(index)); index++) {
            tk_error error = {""};
            int is_refused = tk_core_check_setting(strchr(variable, '_') + 1, text, &error) != 0;
            require(!is_refused || (error.message[0] && !strpbrk(error.message, "\n\x1b")),
                    "a refusal is one clean line", text);
            verdicts[is_refused]++;
        }
        check_filter(text);
        free(text);
    }
    printf("[%ld, %ld]\n", verdicts[0], verdicts[1]);
    return 0;
}
