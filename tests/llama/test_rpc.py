"""A model over two of ggml's RPC servers, on loopback."""

import re
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest
from launching import LAUNCHER, assert_close, errors, free_port, ours, run

pytestmark = pytest.mark.parametrize("compile_for_host", ["pip"], indirect=True)


@pytest.fixture
def servers(compile_for_host, tmp_path):
    @contextmanager
    def start(*launcher):
        """Gives the client's command, and the servers."""
        command, processes = [compile_for_host("logits")], []
        with ExitStack() as stack:
            for i in range(2):
                port, log = free_port(), stack.enter_context((tmp_path / f"log{i}").open("w"))
                server = [*launcher, compile_for_host("rpc_server"), f"127.0.0.1:{port}"]
                processes.append(
                    stack.enter_context(subprocess.Popen(server, stdout=log, stderr=log))
                )
                stack.callback(processes[-1].kill)
                while processes[-1].poll() is None and not is_open(port):
                    time.sleep(0.05)
                command += ["--rpc", f"127.0.0.1:{port}"]
            yield command, processes

    return start


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("name", ["qwen3-scaled", "qwen3.5", "gpt-oss", "deepseek2"])
def test_the_logits_are_those_of_one_process(servers, model, tmp_path, name):
    options = ["--cache", "f16", "--server", model(name, quantized=False)]
    with servers(LAUNCHER) as (client, _):
        found, _ = run(*client, *options)
    assert errors(found, run(LAUNCHER, client[0], *options)[0]).max() < 1e-3
    logs = [(tmp_path / f"log{i}").read_text().splitlines() for i in "01"]
    reports = ["\n".join(filter(ours, log)) for log in logs]
    assert ";" not in "".join(reports)
    layers = [re.search(r"fused ([1-9]) of \1 .* attention in (\d)", each) for each in reports]
    assert sum(int(each[2]) for each in layers) == 4


def test_other_weights_at_the_same_addresses(servers, model):
    paths = [model(name) for name in ("qwen3", "qwen3-scaled", "mixtral", "qwen3")]
    with servers(LAUNCHER) as (client, _):
        found, _ = run(*client, *paths)
    assert_close(found, run(client[0], *paths)[0])


def test_a_killed_server_fails_as_in_stock(servers, model):
    statuses = []
    for launcher in ([LAUNCHER], []):
        with servers(*launcher) as (client, processes):
            # The client cannot finish before its output, which outgrows the pipe, has been read.
            command = [*launcher, *client, *[model("qwen3")] * 9]
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as running:
                running.stdout.read(1)
                processes[1].kill()
                running.communicate(timeout=120)
            statuses.append(running.returncode)
    # Which of these it is depends on what the client was doing: sending, or waiting for what.
    assert set(statuses) <= {1, -signal.SIGPIPE, -signal.SIGABRT}


def test_the_moe_cache_does_not_count_a_layer_twice(servers, model):
    with servers() as (client, _):
        command = [*client[:3], "--cpu-moe", "--moe-cache", "--no-repack", model("qwen3")]
        found, lines = run(LAUNCHER, *command)
        assert_close(found, run(*command)[0])
    assert all(" of 4 MoE layers" in line for line in lines)
    assert any("one projection at a time" in line for line in lines)
