"""Start vLLM's own server on loopback."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
from tenacity import Retrying, stop_after_delay, wait_fixed

KEY = "a-test-key"


def eventually(check, seconds=60):
    return Retrying(stop=stop_after_delay(seconds), wait=wait_fixed(0.2), reraise=True)(check)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(model, *flags, kv_gib=1):
    port = free_port()
    # What `vllm serve` runs. That command looks up a package name that the CPU build lacks.
    launch = "from vllm.entrypoints.launchers.api_server.entry import main; main()"
    command = [sys.executable, "-c", launch, "--model", model]
    command += ["--host", "127.0.0.1", "--port", str(port), "--api-key", KEY, "--enforce-eager"]
    command += ["--dtype", "float32", "--max-model-len", "2048", "--gpu-memory-utilization", "0.1"]
    environment = os.environ | {
        "VLLM_CPU_KVCACHE_SPACE": str(kv_gib),
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }
    with subprocess.Popen([*command, *flags], env=environment, start_new_session=True) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            eventually(lambda: server.poll() is not None or httpx.get(f"{url}/health"), 400)
            assert server.poll() is None
            yield url
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
