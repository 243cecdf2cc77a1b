#include "report.h"

#include <math.h>
#include <stdio.h>

#include "machine.h"

static bool as_json, needs_heading;
static int rows;

void report_begin(bool json, const moe_context *ctx) {
    as_json = json;
    needs_heading = true;
    printf(json ? "{\"version\": \"%s\", \"cpu\": \"%s\", \"backend\": \"%s\", \"threads\": %d, "
                  "\"results\": ["
                : "libmoeops %s on %s, backend %s, %d threads\n",
           moe_version(), cpu_name(), moe_context_backend(ctx), moe_context_threads(ctx));
}

static void print_json(const cell *cells, int count) {
    printf("%s\n  {", rows ? "," : "");
    for (int i = 0; i < count; i++) {
        printf("%s\"%s\": ", i ? ", " : "", cells[i].name);
        if (cells[i].text)
            printf("\"%s\"", cells[i].text);
        else if (isfinite(cells[i].number))
            printf("%.*f", cells[i].decimals, cells[i].number);
        else
            printf("null");
    }
    printf("}");
}

static void print_line(const cell *cells, int count, bool heading) {
    for (int i = 0; i < count; i++) {
        const cell *c = &cells[i];
        if (c->text)
            printf("%-*s ", c->width, heading ? c->name : c->text);
        else if (heading || !isfinite(c->number))
            printf("%*s ", c->width, heading ? c->name : "-");
        else
            printf("%*.*f ", c->width, c->decimals, c->number);
    }
    printf("\n");
}

void report_row(const cell *cells, int count) {
    if (as_json) {
        print_json(cells, count);
    } else {
        if (needs_heading) {
            printf("\n");
            print_line(cells, count, true);
        }
        print_line(cells, count, false);
    }
    needs_heading = false;
    rows++;
    fflush(stdout);
}

void report_break(void) {
    needs_heading = true;
}

void report_end(void) {
    if (as_json)
        printf("\n]}\n");
}
