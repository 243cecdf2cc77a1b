#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "layer.h"
#include "report.h"

static const char usage[] =
    "Usage: moeops-bench [OPTION]...\n"
    "Times a whole MoE layer on cold weights, beside the machine's limits in the same run.\n"
    "\n"
    "  --shapes LIST      of qwen3 (the default), ernie-21b, ernie-300b, deepseek, tiny\n"
    "  --tokens LIST      batch sizes (default 1,32,512)\n"
    "  --contenders LIST  of LIBRARY:FORMAT[:VARIANT] (default moeops:wint2)\n"
    "                       moeops:wint2, with the variants exact and ffn (wint2_expert_ffn "
    "alone)\n"
    "                       moeops:wint2-grid, with code parameters like moe_quantize's\n"
    "                       ggml:TYPE and ik:TYPE, such as ik:q2_k, with the variant repacked\n"
    "  --skewed           send half of the slots to four experts\n"
    "  --rounds N         rounds to take the median of (default 15)\n"
    "  --threads N        default: OpenMP's\n"
    "  --backend NAME     default: the best\n"
    "  --json             print JSON, not a table\n";

static int32_t positive(const char *option, const char *text) {
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > 100000)
        die("--%s is \"%s\", but must be a number from 1 to 100000", option, text);
    return (int32_t)value;
}

int main(int argc, char **argv) {
    static const struct option flags[] = {
        {"shapes", required_argument, NULL, 's'},
        {"tokens", required_argument, NULL, 'T'},
        {"contenders", required_argument, NULL, 'c'},
        {"skewed", no_argument, NULL, 'k'},
        {"rounds", required_argument, NULL, 'r'},
        {"threads", required_argument, NULL, 't'},
        {"backend", required_argument, NULL, 'b'},
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    layer_options layers = {"qwen3", "1,32,512", "moeops:wint2", false, 15};
    moe_context_options context = {0};
    bool json = false;
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        switch (flag) {
        case 's':
            layers.shapes = optarg;
            break;
        case 'T':
            layers.tokens = optarg;
            break;
        case 'c':
            layers.contenders = optarg;
            break;
        case 'k':
            layers.skewed = true;
            break;
        case 'r':
            layers.rounds = positive("rounds", optarg);
            break;
        case 't':
            context.threads = positive("threads", optarg);
            break;
        case 'b':
            context.backend = optarg;
            break;
        case 'j':
            json = true;
            break;
        default:
            fputs(usage, flag == 'h' ? stdout : stderr);
            return flag == 'h' ? 0 : 2;
        }
    }
    if (optind < argc)
        die("\"%s\" is no option; see --help", argv[optind]);

    moe_context *ctx;
    must(NULL, moe_context_create(&context, &ctx));
    report_begin(json, ctx);
    bench_layers(ctx, &layers);
    report_end();
    moe_context_destroy(ctx);
    return 0;
}
