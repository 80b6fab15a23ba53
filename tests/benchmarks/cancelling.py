"""Resident memory over 500 small questions, about half of them cancelled at a random moment.

python -m tests.benchmarks.cancelling
"""

import asyncio
import gc
import random

import psutil

from langchain_throw import ThrowReasoner
from langchain_throw.runtime.cache import KVTree
from tests.checkpoints import SMALL_MODEL


async def main():
    reasoner = ThrowReasoner(model=SMALL_MODEL, n=2, max_tokens=6, system_prompt="Solve.")
    draw, cancelled = random.Random(0), 0
    await reasoner.ainvoke("One and one?")
    for done in range(10, 501, 10):
        calls = [asyncio.create_task(reasoner.ainvoke(f"{done} + {i}?")) for i in range(10)]
        for call in draw.sample(calls, 5):
            asyncio.get_running_loop().call_later(draw.uniform(0, 1), call.cancel)
        await asyncio.wait(calls)
        cancelled += sum(call.cancelled() for call in calls)
        if done % 100 == 0:
            await reasoner.ainvoke("One and one?")  # By its end, every cancellation has been seen.
            trees = sum(type(each) is KVTree for each in gc.get_objects())
            megabytes = psutil.Process().memory_info().rss / 1e6
            print(f"{done} asked, {cancelled} cancelled: {megabytes:.0f} MB, {trees} KV trees")


if __name__ == "__main__":
    asyncio.run(main())
