"""A math tool for an agent. Run: python agent_tool.py [PROVIDER:MODEL]"""

import sys

from langchain.agents import create_agent

from langchain_throw import ThrowReasoner, create_math_tool

QUESTION = "Tom has 3 apples and buys 4 more. How many apples does he have?"

tool = create_math_tool(ThrowReasoner(timeout=120))

if len(sys.argv) == 1:
    print(tool.invoke({"problem": QUESTION}))  # What an agent's model would read.
else:
    agent = create_agent(sys.argv[1], [tool], system_prompt="Use solve_math for any math.")
    for message in agent.invoke({"messages": [("user", QUESTION)]})["messages"]:
        print(f"{message.type}: {message.text}")
