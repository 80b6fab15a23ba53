"""Answer many questions at once, in this process or on vLLM servers (which NEED GPUs)."""

import argparse
import asyncio

from langchain_throw import ThrowReasoner

QUESTIONS = [f"A box holds 12 eggs. How many eggs are in {boxes} boxes?" for boxes in (3, 7, 15)]


async def main(**settings):
    async with ThrowReasoner(timeout=300, **settings) as reasoner:
        async for index, reply in reasoner.abatch_as_completed(QUESTIONS, return_exceptions=True):
            if isinstance(reply, Exception):
                print(f"{QUESTIONS[index]} Failed: {reply}")
            else:
                result = reply.response_metadata["throw"]
                print(f"{QUESTIONS[index]} {result['answer']} ({result['stop_reason']})")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--preset", default="smol3")
parser.add_argument("--base-url")
parser.add_argument("--prm-base-url")
asyncio.run(main(**vars(parser.parse_args())))
