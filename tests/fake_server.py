"""A vLLM server, played by a small one on loopback. Real vLLM is in `tests/vllm_tests`."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SOLUTION = "Two and two.\n\nThe answer is 4"
# The stream goes on after these, so only the client's checks can notice them.
DAMAGE = {
    "no field": lambda message: f"ata: {message}\n\n",
    "no brace": lambda message: f"data: {message[1:]}\n\n",
    "comment": lambda message: f": {message}\n\n",
    "lost": lambda message: "",
}


class Handler(BaseHTTPRequestHandler):
    """Continues with `server.write` from wherever a prompt has got to, unless a fault is due."""

    def do_GET(self):
        is_listed = self.server.models and self.path == "/v1/models"
        self.send_response(200 if is_listed else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"data": self.server.models}).encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.send_response(fault if isinstance(fault, int) else 200)
        if isinstance(fault, int) and self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        if isinstance(fault, int):
            self.wfile.write(f"No: {self.headers['Authorization']}".encode())
        elif fault == "html":
            self.wfile.write(b"<html>")
        elif self.path == "/pooling":
            rows = [[[0.25, 0.75]] * ids.count(self.server.tag) for ids in body["input"]]
            data = [{"index": index, "data": each} for index, each in enumerate(rows)]
            self.wfile.write(json.dumps({"data": data}).encode())
        elif isinstance(body["prompt"], str):
            self.complete_text(body, fault)
        else:
            self.complete(body, fault)

    def complete_text(self, body, fault):
        """As a plain OpenAI-compatible server: no ids, no log-probabilities, chunks of any size."""
        text = self.server.write(body["prompt"].rpartition("assistant\n")[2])
        for start in range(0, len(text), self.server.chunk_size):
            if start and fault:
                return self.fail(fault)
            self.send({"choices": [{"text": text[start : start + self.server.chunk_size]}]})
        self.send({"choices": [{"text": "", "finish_reason": "stop"}]})

    def complete(self, body, fault):
        tokenizer = self.server.tokenizer
        done = tokenizer.decode(body["prompt"]).rpartition("assistant\n")[2]
        ids = [*tokenizer.encode(self.server.write(done)), tokenizer.eos_token_id]
        for index, token in enumerate(ids[: body["max_tokens"]]):
            logprobs = {"token_logprobs": [-0.1], "top_logprobs": [{"a": -0.1, "b": -3.0}]}
            message = {"choices": [{"token_ids": [token], "logprobs": logprobs}]}
            if fault == "lost":
                message["usage"] = {"completion_tokens": index + 1}
            if index != 3 or not fault:
                self.send(message)
            elif fault in DAMAGE:
                self.wfile.write(DAMAGE[fault](json.dumps(message)).encode())
            else:
                return self.fail(fault)
        self.wfile.write(b"data: [DONE]\n\n")

    def fail(self, fault):
        if fault == "error event":
            self.send({"error": {"message": "engine died", "code": 500}})
        elif fault == "torn":
            self.wfile.write(b'data: {"choices": [{"tok')
        elif fault == "hang":
            self.rfile.read(1)  # Returns when the client closes the connection.
            self.server.hung_up.set()

    def send(self, message):
        self.wfile.write(f"data: {json.dumps(message)}\n\n".encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def fake_server(tokenizer):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.faults, server.hung_up = [], [], threading.Event()
        server.models, server.chunk_size = [], 1
        server.retry_after, server.write = None, SOLUTION.removeprefix
        server.tokenizer, server.url = tokenizer, f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *arguments: None  # A client that hangs up is no error.
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def script(server, *parts):
    """After each cue, the model goes on with its text. The first cue is the empty reply."""

    def write(done):
        cue, text = max((p for p in parts if p[0] in done), key=lambda part: parts.index(part))
        return text.removeprefix(done[done.index(cue) + len(cue) :])

    server.write = write
