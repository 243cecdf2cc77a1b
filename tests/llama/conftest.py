"""The hosts are a conda-forge llama.cpp, under $MOEOPS_LLAMA_PREFIX, and llama-cpp-python's."""

import functools
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
from models import write_model

PREFIXES = {"conda": os.environ.get("MOEOPS_LLAMA_PREFIX"), "pip": sysconfig.get_path("platlib")}


@pytest.fixture(scope="session")
def conda():
    assert PREFIXES["conda"], "set MOEOPS_LLAMA_PREFIX, or run .ci/run llama"
    return Path(PREFIXES["conda"])


@pytest.fixture(scope="session", params=PREFIXES)
def compile_for_host(request, conda, tmp_path_factory):
    """Builds one of this folder's C programs against a host's own headers and libraries."""
    prefix, folder = PREFIXES[request.param], tmp_path_factory.mktemp(request.param)

    @functools.cache
    def compile_program(name, *more):
        sources = [Path(__file__).with_name(f"{each}.c") for each in (name, *more)]
        libraries = ["-lllama", "-lggml", "-lggml-cpu", "-lggml-base", "-lcmocka", "-lm"]
        paths = [f"-I{prefix}/include", f"-L{prefix}/lib"]
        paths.append(f"-Wl,--disable-new-dtags,-rpath,{prefix}/lib")
        paths += ["-DGGML_1"] if request.param == "pip" else []
        command = ["cc", "-Wno-deprecated-declarations", *sources, *paths, *libraries]
        subprocess.run([*command, "-o", folder / name], check=True)
        return folder / name

    return compile_program


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    @functools.cache
    def path_of(name, quantized=True):
        return write_model(folder / f"{name}-{quantized}.gguf", name, quantized)

    return path_of
