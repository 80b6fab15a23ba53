"""What `throw serve` adds to a question's time, and its memory under crowds of 100 clients.

python -m tests.benchmarks.serving [FLAGS OF throw serve]

The time added is the client's wait, less the search's own seconds.
"""

import asyncio
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.vllm_servers import eventually, free_port

QUESTIONS, CROWDS, CLIENTS = 10, 5, 100


def body(index, **fields):
    question = f"A box holds 12 eggs. How many eggs are in {index + 2} boxes?"
    return {"messages": [{"role": "user", "content": question}], "seed": 0, **fields}


async def crowd(url):
    """Every third client leaves after half a second."""

    async def ask(client, index):
        with suppress(TimeoutError):
            async with asyncio.timeout(None if index % 3 else 0.5):
                return (await client.post(url, json=body(index, max_tokens=4))).status_code
        return "left"

    async with httpx.AsyncClient(timeout=None) as client:
        return Counter(await asyncio.gather(*(ask(client, index) for index in range(CLIENTS))))


def main():
    port, throw = free_port(), Path(sys.executable).with_name("throw")
    url = f"http://127.0.0.1:{port}/v1/chat/completions"
    with subprocess.Popen([throw, "serve", "--port", str(port), *sys.argv[1:]]) as server:
        try:
            eventually(lambda: httpx.post(url, json=body(0), timeout=None).raise_for_status())
            with httpx.Client(timeout=None) as client:
                started = time.perf_counter()
                replies = [client.post(url, json=body(index)).json() for index in range(QUESTIONS)]
                waited = time.perf_counter() - started
            searched = sum(reply["throw"]["seconds"] for reply in replies)
            added = (waited - searched) / QUESTIONS
            print(
                f"{searched / QUESTIONS:.2f} s a search, and {added:.3f} s "
                f"more for the client: {waited / searched - 1:.1%}"
            )
            for _ in range(CROWDS):
                outcomes = dict(asyncio.run(crowd(url)))
                print(f"{outcomes}: {psutil.Process(server.pid).memory_info().rss / 1e6:.0f} MB")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
