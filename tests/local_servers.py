"""Start a real llama-server and a real Ollama on loopback, with the small model."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
from huggingface_hub import snapshot_download

from tests.checkpoints import SMALL_MODEL
from tests.vllm_servers import eventually, free_port

OLLAMA_MODEL = "smol"
_TEMPLATE = (
    "{{- range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)


@contextmanager
def running(command, url, log, environment=None):
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            eventually(lambda: server.poll() is not None or httpx.get(url).raise_for_status())
            assert server.poll() is None, log.read_text()
            yield server
        finally:
            server.terminate()


@contextmanager
def ollama(folder):
    """Gives its URL, and the GGUF file that it made of the small model."""
    address = f"127.0.0.1:{free_port()}"
    environment = os.environ | {"HOME": str(folder), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    weights = snapshot_download(SMALL_MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    # Ollama refuses the links that the Hub's cache is made of.
    (source := folder / "source").mkdir()
    for file in filter(Path.is_file, Path(weights).iterdir()):
        (source / file.name).write_bytes(file.read_bytes())
    (source / "Modelfile").write_text(f'FROM .\nTEMPLATE """{_TEMPLATE}"""\n')
    with running(["ollama", "serve"], f"http://{address}", folder / "log", environment):
        create = ["ollama", "create", OLLAMA_MODEL]
        subprocess.run(create, cwd=source, env=environment, check=True, capture_output=True)
        models = folder / ".ollama" / "models"
        [manifest] = filter(Path.is_file, (models / "manifests").rglob("*"))
        layers = json.loads(manifest.read_text())["layers"]
        [digest] = (each["digest"] for each in layers if each["mediaType"].endswith(".model"))
        yield f"http://{address}", models / "blobs" / digest.replace(":", "-")


@contextmanager
def llama_server(gguf, log, *flags):
    port = free_port()
    command = ["llama-server", "--model", gguf, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--threads", "1", "--ctx-size", "4096", "--metrics", *flags]
    with running(command, f"http://127.0.0.1:{port}/health", log) as process:
        yield f"http://127.0.0.1:{port}", process
