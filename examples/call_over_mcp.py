"""Start `throw mcp` and call its tool, as a host would. Flags are passed on to it."""

import asyncio
import sys

from mcp import Client, StdioServerParameters


async def show(progress, total, message):
    print(message)


async def main():
    server = StdioServerParameters(command="throw", args=["mcp", *sys.argv[1:]])
    async with Client(server) as client:
        problem = {"problem": "Tom has 3 apples and buys 4 more. How many has he now?"}
        result = await client.call_tool("solve_math", problem, progress_callback=show)
        print(result.structured_content)


asyncio.run(main())
