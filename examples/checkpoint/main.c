/* Runs one layer of a real model, and reports its size, error and speed. */
#include <getopt.h>
#include <stdlib.h>

#include "checkpoint/report.h"
#include "common/helpers.h"

static const char usage[] =
    "usage: moeops-checkpoint [--layer N] [--top-k K] FOLDER | INDEX.json | FILE.safetensors...\n"
    "Runs one layer's experts, and prints their size, error and speed. Floats are quantized to "
    "WINT2;\n"
    "FP8, MXFP4, compressed-tensors' int4, GPTQ and AWQ run as they are. Several files are "
    "shards.\n"
    "  --layer N  default: the first layer with experts\n"
    "  --top-k K  experts per token; default: what the model's config.json says\n"
    "examples/run.sh also takes FILE.gguf, with the same options, and runs it in its own types.";

typedef struct options {
    int32_t layer, top_k;
    char **paths;
    int path_count;
} options;

static int32_t parse_number(const char *option, const char *text, int32_t least) {
    char *rest;
    long value = strtol(text, &rest, 10);
    if (rest == text || *rest || value < least || value > INT32_MAX)
        die("%s is \"%s\", but must be a whole number from %d", option, text, least);
    return (int32_t)value;
}

static options parse_options(int argc, char **argv) {
    static const struct option known[] = {{"layer", required_argument, NULL, 'l'},
                                          {"top-k", required_argument, NULL, 'k'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    options chosen = {.layer = FIRST_LAYER};
    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        if (option == 'l') {
            chosen.layer = parse_number("--layer", optarg, 0);
        } else if (option == 'k') {
            chosen.top_k = parse_number("--top-k", optarg, 1);
        } else if (option == 'h') {
            puts(usage);
            exit(EXIT_SUCCESS);
        } else {
            die("bad option\n%s", usage);
        }
    }
    if (optind == argc)
        die("no file is named\n%s", usage);
    chosen.paths = argv + optind;
    chosen.path_count = argc - optind;
    return chosen;
}

/* Returns where the number comes from. */
static const char *choose_top_k(model_layer *layer, int32_t option) {
    if (option)
        layer->top_k = option;
    if (layer->top_k > layer->experts)
        die("%s is %d, but the layer has %d experts", option ? "--top-k" : "config.json's top-k",
            layer->top_k, layer->experts);
    if (layer->top_k)
        return option ? "from --top-k" : "from config.json";
    int32_t usual = layer->names.naming->top_k;
    layer->top_k = usual < layer->experts ? usual : layer->experts;
    return "a guess, since no config.json gives it; set it with --top-k";
}

int main(int argc, char **argv) {
    options chosen = parse_options(argc, argv);
    checkpoint model = {0};
    model_layer layer;
    problem why;
    for (int i = 0; i < chosen.path_count; i++)
        if (!checkpoint_add(&model, chosen.paths[i], &why))
            die("%s", why.text);
    if (!model_find_layer(&model, chosen.layer, &layer, &why))
        die("%s", why.text);

    const char *top_k_source = choose_top_k(&layer, chosen.top_k);
    bool right = report_layer(&layer, top_k_source);

    free(layer.banks);
    checkpoint_close(&model);
    if (!right)
        die("the kernel error should be at most %g", KERNEL_TOLERANCE);
    return EXIT_SUCCESS;
}
