/* moeops-llama --compare: the user's llama-bench, without and with the plug-in in turns. */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "llama/launcher/launcher.h"

enum {
    MOST_ARGUMENTS = 256,
    MOST_COLUMNS = 128,
    MOST_TESTS = 256,
    USUAL_TESTS = 4,
    BAR = 30
};

/* In this order, a machine that warms up or slows down favours neither. */
static const bool turns[] = {false, true, true, false};
#define TURNS ((int)sizeof turns)

/* A line of llama-bench's CSV, whose values are all quoted. */
typedef struct row {
    char *text, *cells[MOST_COLUMNS];
    int count;
} row;

static row header, tests[MOST_TESTS];
static int test_count;
static double speeds[MOST_TESTS][2]; /* summed over the turns, without us and with */

static row split(const char *line, const char *separator) {
    row r = {.text = strdup(line + (*line == '"'))};
    if (!r.text)
        fail(OWN_FAILURE, "--compare", strerror(errno));
    for (char *cell = r.text; cell && r.count < MOST_COLUMNS;) {
        r.cells[r.count++] = cell;
        char *end = strstr(cell, separator);
        cell[end ? (size_t)(end - cell) : strcspn(cell, "\"\n")] = '\0';
        cell = end ? end + strlen(separator) : NULL;
    }
    return r;
}

static int column(const char *name) {
    int i = 0;
    while (i < header.count && strcmp(header.cells[i], name) != 0)
        i++;
    return i;
}

static double number(const row *r, const char *name) {
    return column(name) < r->count ? strtod(r->cells[column(name)], NULL) : 0;
}

/* A terminal gets one line that is redrawn, and a log a line for each test. */
static void show_progress(int turn, int done) {
    const int each = turn > 0 ? test_count : done < USUAL_TESTS ? USUAL_TESTS : done + 1;
    const int percent = 100 * (turn * each + done) / (TURNS * each);
    char bar[BAR + 1] = "";
    memset(bar, '#', (size_t)(percent * BAR / 100));
    fprintf(stderr, "[%-*s] %3d%%  run %d of %d, %-14s%c", BAR, bar, percent, turn + 1, TURNS,
            turns[turn] ? "with moeops" : "without", isatty(STDERR_FILENO) ? '\r' : '\n');
}

static int read_tests(FILE *from, int turn) {
    char *line = NULL;
    size_t capacity;
    int done = 0;
    for (show_progress(turn, 0); getline(&line, &capacity, from) > 0;) {
        if (!header.text && strstr(line, "avg_ts"))
            header = split(line, ",");
        if (*line != '"' || done == (turn == 0 ? MOST_TESTS : test_count))
            continue;
        row r = split(line, "\",\"");
        if (!(number(&r, "avg_ts") > 0)) {
            free(r.text);
            continue;
        }
        speeds[done][turns[turn]] += number(&r, "avg_ts");
        if (turn == 0)
            tests[test_count++] = r;
        else
            free(r.text);
        show_progress(turn, ++done);
    }
    free(line);
    return done;
}

static void print_lines(FILE *log, const char *containing) {
    char *line = NULL;
    size_t capacity;
    fputs(isatty(STDERR_FILENO) ? "\r\033[K" : "", stderr);
    for (rewind(log); getline(&line, &capacity, log) > 0;)
        if (strstr(line, containing))
            fputs(strstr(line, containing), stderr);
    free(line);
}

static void take_turn(char **command, int turn, FILE *log) {
    int ends[2], status;
    rewind(log);
    if (ftruncate(fileno(log), 0) != 0 || pipe(ends) != 0)
        fail(OWN_FAILURE, "--compare", strerror(errno));
    const pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        dup2(fileno(log), STDERR_FILENO);
        close(ends[0]);
        close(ends[1]);
        (turns[turn] ? run_with_plugin : run_without_plugin)(command);
    }
    close(ends[1]);
    FILE *output = child < 0 ? NULL : fdopen(ends[0], "r");
    if (!output)
        fail(OWN_FAILURE, "--compare", strerror(errno));
    const int done = read_tests(output, turn);
    fclose(output);
    waitpid(child, &status, 0);
    if (status == 0 && done > 0 && done == test_count) {
        if (turn == 1)
            print_lines(log, "moeops: ");
        return;
    }
    print_lines(log, "");
    if (WIFEXITED(status) && WEXITSTATUS(status) == NOT_FOUND)
        fail(NOT_FOUND, "--compare", "put llama-bench on PATH, or name it after the model");
    if (status == 0 && done == 0)
        fail(EXIT_FAILURE, command[0], "it timed nothing");
    fail(EXIT_FAILURE, command[0],
         turns[turn] ? "it failed with moeops" : "it failed without moeops");
}

/* The settings that the user gave several values. They come before the sizes. */
static void print_what_varies(const row *test) {
    for (int c = 0; c < column("n_prompt") && c < test->count; c++) {
        bool varies = false;
        for (int i = 0; i < test_count; i++)
            varies |= c < tests[i].count && strcmp(tests[i].cells[c], test->cells[c]) != 0;
        if (varies)
            printf("  %s=%s", header.cells[c], test->cells[c]);
    }
}

static void print_table(void) {
    fputs(isatty(STDERR_FILENO) ? "\r\033[K" : "", stderr);
    printf("%-16s %7s %12s %12s %7s\n", "tokens a second", "depth", "llama.cpp", "with moeops",
           "gain");
    for (int i = 0; i < test_count; i++) {
        const double prompt = number(&tests[i], "n_prompt"), decoded = number(&tests[i], "n_gen");
        char label[64];
        snprintf(label, sizeof label, "%s %.0f",
                 decoded == 0  ? "prompt of"
                 : prompt != 0 ? "both,"
                               : "decoding",
                 prompt + decoded);
        printf("%-16s %7.0f %12.1f %12.1f %6.2fx", label, number(&tests[i], "n_depth"),
               speeds[i][0] * 2 / TURNS, speeds[i][1] * 2 / TURNS, speeds[i][1] / speeds[i][0]);
        print_what_varies(&tests[i]);
        putchar('\n');
    }
}

/* llama-bench takes '_' for '-' within a name. */
static bool is_called(const char *option, const char *name) {
    while (*name && (*option == *name || (*option == '_' && *name == '-')))
        option++, name++;
    return *option == *name;
}

static bool has_option(char **options, const char *brief, const char *name) {
    while (*options && !is_called(*options, brief) && !is_called(*options, name))
        options++;
    return *options;
}

int compare(char **arguments) {
    static char *const defaults[][3] = {{"-p", "--n-prompt", "512"},
                                        {"-n", "--n-gen", "64"},
                                        {"-d", "--n-depth", "0,4096"},
                                        {"-r", "--repetitions", "1"}};
    if (!arguments[0] || arguments[0][0] == '-')
        fail(OWN_FAILURE, "--compare", "the model's file comes first");
    const bool named = arguments[1] && arguments[1][0] != '-';
    char **options = arguments + 1 + named;
    if (has_option(options, "-o", "--output"))
        fail(OWN_FAILURE, "--compare", "it prints its own table, so it cannot take -o");
    char *command[MOST_ARGUMENTS] = {named ? arguments[1] : "llama-bench", "-m", arguments[0], "-o",
                                     "csv"};
    int count = 5;
    for (size_t i = 0; i < sizeof defaults / sizeof *defaults; i++)
        if (!has_option(options, defaults[i][0], defaults[i][1])) {
            command[count++] = defaults[i][0];
            command[count++] = defaults[i][2];
        }
    while (*options && count < MOST_ARGUMENTS - 1)
        command[count++] = *options++;
    char plugin[PATH_MAX];
    find_plugin(plugin); /* before a long run without it */
    FILE *log = tmpfile();
    if (*options || !log)
        fail(OWN_FAILURE, "--compare", log ? "too many options" : strerror(errno));
    setvbuf(log, NULL, _IONBF, 0); /* The children write to it. */
    for (int turn = 0; turn < TURNS; turn++)
        take_turn(command, turn, log);
    fclose(log);
    print_table();
    return EXIT_SUCCESS;
}
