/* rpc_server HOST:PORT: serves the CPU, as ggml-rpc-server does. */
#include <ggml-backend.h>

typedef void start_fn(const char *endpoint, const char *cache, size_t threads, size_t device_count,
                      ggml_backend_dev_t *devices);

int main(int argc, char **argv) {
    ggml_backend_reg_t rpc = ggml_backend_reg_by_name("RPC");
    if (argc != 2 || !rpc)
        return 1;
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    start_fn *start =
        (start_fn *)ggml_backend_reg_get_proc_address(rpc, "ggml_backend_rpc_start_server");
    start(argv[1], NULL, 2, 1, &cpu);
    return 1;
}
