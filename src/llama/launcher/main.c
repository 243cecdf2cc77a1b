/* moeops-llama: runs a command with the plug-in preloaded. */
#include <moeops/base.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama/launcher/launcher.h"

static const char usage[] =
    "Usage: moeops-llama [OPTION...] COMMAND [ARGUMENT...]\n"
    "       moeops-llama [OPTION...] --compare MODEL [LLAMA-BENCH] [ITS OPTION...]\n"
    "Runs a program that uses llama.cpp, with its MoE layers and quantized matrices on libmoeops.\n"
    "\n"
    "    moeops-llama llama-server -m model.gguf\n"
    "    moeops-llama python app.py\n"
    "    moeops-llama ollama serve\n"
    "\n"
    "  --compare       time a model with llama-bench, with and without libmoeops\n"
    "  --experts-only  leave the matrices that are not experts to llama.cpp\n"
    "  --in-place      read the weights in the mapped file, and pack none\n"
    "  --help          print this\n"
    "  --version       print the version\n";

int main(int argc, char **argv) {
    int first = 1;
    while (first < argc && argv[first][0] == '-') {
        const char *option = argv[first++];
        if (strcmp(option, "--") == 0)
            break;
        if (strcmp(option, "--help") == 0 || strcmp(option, "-h") == 0)
            return fputs(usage, stdout) < 0;
        if (strcmp(option, "--version") == 0)
            return puts("moeops-llama " MOE_VERSION) < 0;
        if (strcmp(option, "--compare") == 0)
            return compare(argv + first);
        if (strcmp(option, "--experts-only") == 0)
            setenv("MOEOPS_LLAMA_EXPERTS_ONLY", "1", 1);
        else if (strcmp(option, "--in-place") == 0)
            setenv("MOEOPS_LLAMA_IN_PLACE", "1", 1);
        else
            fail(OWN_FAILURE, option, "no such option; the command comes before its own options");
    }
    if (first >= argc) {
        fputs(usage, stderr);
        return OWN_FAILURE;
    }
    run_with_plugin(argv + first);
}
