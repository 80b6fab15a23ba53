"""Run our own server on loopback."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from langchain_throw.serving.http import create_app
from tests.vllm_servers import eventually


def until(condition):
    def check():
        assert condition()

    eventually(check)


@contextmanager
def serving(reasoner, **settings):
    """Gives the URL that OpenAI's clients take."""
    server = uvicorn.Server(uvicorn.Config(create_app(reasoner, **settings), log_level="critical"))
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            server.should_exit = True
            thread.join()
