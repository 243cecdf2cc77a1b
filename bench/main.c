#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layer/layer.h"
#include "layer/scaling.h"
#include "ops/ops.h"
#include "report.h"

static const char usage[] =
    "Usage: moeops-bench [OPTION]...\n"
    "Times a whole MoE layer on cold weights, beside the machine's limits in the same run.\n"
    "\n"
    "  --shapes LIST      of qwen3 (the default), ernie-21b, ernie-300b, deepseek, tiny\n"
    "  --tokens LIST      batch sizes (default 1,32,512)\n"
    "  --contenders LIST  of LIBRARY:FORMAT[:VARIANT] (default moeops:wint2:packed)\n"
    "                       moeops:wint2, wint2-grid (with code parameters like moe_quantize's),\n"
    "                         wint2_cutlass, wint4, bf16, f16, f32, fp8, fp4, int4, gptq,\n"
    "                         gptq-reordered, awq, or a GGUF type such as q4_k. Its variants may\n"
    "                         be joined by +: packed, exact, rotated, serial (one thread), ffn\n"
    "                         (wint2_expert_ffn alone), transposed (floats)\n"
    "                       ggml:TYPE and ik:TYPE, such as ik:q2_k, with the variant repacked\n"
    "  --skewed           send half of the slots to four experts\n"
    "  --scaling N        model N cores instead: time each task, and count tasks and barriers\n"
    "\n"
    "  --ops              time the other ops instead, on many tokens and on one: permute,\n"
    "                     unpermute, count_assign, scatter_elements, scatter_rows, kv_cache,\n"
    "                     route_softmax, route_grouped, limit_capacity. scratch_B is what the\n"
    "                     context keeps after one call; allocs counts allocations in later calls\n"
    "  --only TEXT        only the ops with TEXT in their name; or layer_bf16, a whole layer\n"
    "  --scale X          multiply the ops' numbers of tokens by X\n"
    "  --pytorch PYTHON   time the ops in PyTorch too, with this interpreter\n"
    "\n"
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

static double scale_factor(const char *text) {
    char *end;
    double value = strtod(text, &end);
    if (*end || !(value >= 0.001 && value <= 100))
        die("--scale is \"%s\", but must be a number from 0.001 to 100", text);
    return value;
}

int main(int argc, char **argv) {
    static const struct option flags[] = {
        {"shapes", required_argument, NULL, 's'},
        {"tokens", required_argument, NULL, 'T'},
        {"contenders", required_argument, NULL, 'c'},
        {"skewed", no_argument, NULL, 'k'},
        {"scaling", required_argument, NULL, 'w'},
        {"ops", no_argument, NULL, 'o'},
        {"only", required_argument, NULL, 'n'},
        {"scale", required_argument, NULL, 'x'},
        {"pytorch", required_argument, NULL, 'p'},
        {"rounds", required_argument, NULL, 'r'},
        {"threads", required_argument, NULL, 't'},
        {"backend", required_argument, NULL, 'b'},
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    layer_options layers = {"qwen3", "1,32,512", "moeops:wint2:packed", false, 15};
    ops_options ops = {"", NULL, 1, layers.rounds};
    moe_context_options context = {0};
    int32_t workers = 0;
    bool json = false, time_ops = false, layer_flags = false, ops_flags = false;
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        layer_flags |= strchr("sTckw", flag) != NULL;
        ops_flags |= strchr("nxp", flag) != NULL;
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
        case 'w':
            workers = positive("scaling", optarg);
            break;
        case 'o':
            time_ops = true;
            break;
        case 'n':
            ops.only = optarg;
            break;
        case 'x':
            ops.scale = scale_factor(optarg);
            break;
        case 'p':
            ops.python = optarg;
            break;
        case 'r':
            ops.rounds = layers.rounds = positive("rounds", optarg);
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
    if (time_ops && layer_flags)
        die("--shapes, --tokens, --contenders, --skewed and --scaling do not go with --ops");
    if (!time_ops && ops_flags)
        die("--only, --scale and --pytorch need --ops");

    moe_context *ctx;
    must(NULL, moe_context_create(&context, &ctx));
    report_begin(json, ctx);
    if (time_ops)
        bench_ops(ctx, &ops);
    else if (workers > 0)
        bench_scaling(context.backend, workers, &layers);
    else
        bench_layers(ctx, &layers);
    report_end();
    moe_context_destroy(ctx);
    return 0;
}
