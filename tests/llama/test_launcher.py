"""The launcher, and what the plug-in does with a ggml that it cannot serve."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from launching import LAUNCHER, run

STOCK = ", so llama.cpp runs without moeops"
SOURCE = Path(__file__).parents[2] / "src/llama"


def plugin():
    return Path(run(LAUNCHER, "sh", "-c", 'echo "$LD_PRELOAD"')[0].decode().strip())


def build(path, source, *flags):
    subprocess.run(
        ["cc", "-xc", "-", "-xnone", "-o", path, *flags], input=source.encode(), check=True
    )
    return path


def test_the_command_keeps_its_arguments_and_status():
    output, lines = run(LAUNCHER, "sh", "-c", 'echo "$1"; exit 7', "sh", "--help me", status=7)
    assert (output, lines) == (b"--help me\n", [])


def test_mistakes_are_named(tmp_path):
    assert run(LAUNCHER, "llama-none", status=127)[1] == [
        "moeops-llama: llama-none: No such file or directory"
    ]
    assert "no such option" in run(LAUNCHER, "-m", "model.gguf", status=125)[1][0]
    assert b"Usage" in run(LAUNCHER, "--help")[0]
    run(LAUNCHER, status=125)
    [line] = run(shutil.copy(LAUNCHER, tmp_path), "true", status=125)[1]
    assert line.endswith("libggml-moeops.so: No such file or directory")


def test_the_users_preloads_stay_first():
    output, _ = run(LAUNCHER, "printenv", "LD_PRELOAD", LD_PRELOAD="libm.so.6")
    assert output.decode() == f"libm.so.6:{plugin()}\n"


def test_a_folder_with_a_space(tmp_path):
    folder = tmp_path / "my tools"
    folder.mkdir()
    copy = shutil.copy(plugin(), folder)
    assert copy.encode() in run(shutil.copy(LAUNCHER, folder), "cat", "/proc/self/maps")[0]


def test_the_plugin_brings_no_names_or_runtimes_of_its_own():
    assert not hasattr(ctypes.CDLL(plugin()), "moe_layer")
    assert not re.search(rb"lib[gi]?omp", run(LAUNCHER, "cat", "/proc/self/maps")[0])


def test_a_static_ggml_is_noticed(tmp_path):
    source = '#include <stdlib.h>\nint main(void) { return !!getenv("GGML_SCHED_DEBUG"); }'
    [line] = run(LAUNCHER, build(tmp_path / "static", source))[1]
    assert f"ggml is linked statically{STOCK}" in line


def test_a_static_program_is_noticed(tmp_path):
    build(tmp_path / "llama", "int main(void) { return 3; }", "-static")
    [line] = run(LAUNCHER, "llama", status=3, PATH=f"/absent:{tmp_path}")[1]
    assert "llama is a static program, so it runs without moeops; use one of" in line


def test_a_ggml_inside_a_library_is_noticed(tmp_path):
    source = 'const char *f(void) { return "GGML_SCHED_DEBUG"; }'
    library = build(tmp_path / "libllama.so", source, "-shared", "-fPIC")
    program = build(tmp_path / "app", "char *f(void); int main(void) { return !f(); }", library)
    [line] = run(LAUNCHER, program)[1]
    assert f"libllama.so has its ggml linked in{STOCK}" in line


@pytest.mark.parametrize(
    ("lacks", "reason"),
    [
        ("custom_4d", "has no ggml_custom_4d"),
        (None, "lays its tensors out in a way that we do not know"),
    ],
)
def test_an_unknown_ggml_gets_its_calls(tmp_path, lacks, reason):
    """Every function of this one returns 0, but for the one that the program calls."""
    names = set(re.findall(r"FUNCTION\((\w+)\),", (SOURCE / "host/host.c").read_text())) - {lacks}
    results = dict.fromkeys(names, 0) | {"graph_compute": 21}
    source = "".join(f"long ggml_{name}(void) {{ return {n}; }}" for name, n in results.items())
    library = build(tmp_path / "libfork.so", source, "-shared", "-fPIC")
    source = """long ggml_graph_compute(void *, void *);
        int main(void) { return ggml_graph_compute(0, 0) + ggml_graph_compute(0, 0); }"""
    _, lines = run(LAUNCHER, build(tmp_path / "program", source, library), status=42)
    assert lines == [f"moeops: this ggml {reason}{STOCK}"]


def bypass(folder, function, result):
    """Preloading a library that has only that function takes it from us, as -Bsymbolic does."""
    source = f"""#define _GNU_SOURCE
        #include <dlfcn.h>
        int {function}(void *a, void *b) {{
            Dl_info found;
            dladdr(dlsym(RTLD_DEFAULT, "ggml_backend_cpu_init"), &found);
            void *ggml = dlopen(found.dli_fname, RTLD_LAZY);
            return (({result} (*)(void *, void *))dlsym(ggml, __func__))(a, b);
        }}"""
    return str(build(folder / "libdirect.so", source, "-shared", "-fPIC"))


def test_a_ggml_that_computes_directly_runs_stock(compile_for_host, model, tmp_path):
    command = [compile_for_host("logits"), model("qwen3")]
    direct = bypass(tmp_path, "ggml_graph_compute", "int")
    found, [line] = run(LAUNCHER, *command, LD_PRELOAD=direct)
    assert "was built to call itself directly" in line
    assert found == run(*command)[0]


def test_a_ggml_that_asks_itself_directly_is_read_in_place(compile_for_host, model, tmp_path):
    command = [compile_for_host("logits"), model("qwen3")]
    direct = bypass(tmp_path, "ggml_backend_dev_supports_op", "_Bool")
    assert run(LAUNCHER, *command, LD_PRELOAD=direct) == run(LAUNCHER, "--in-place", *command)
