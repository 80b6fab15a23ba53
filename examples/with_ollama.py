"""A model in Ollama as the policy. Run: python with_ollama.py [MODEL]"""

import sys

from langchain_ollama import ChatOllama

from langchain_throw import ThrowReasoner

QUESTION = "I put $9,400 in an account at 3.6% a year, compounded monthly. What is it in 14 years?"

llm = ChatOllama(model=sys.argv[1] if len(sys.argv) > 1 else "qwen3:1.7b")
reply = ThrowReasoner(llm=llm).invoke(QUESTION)
result = reply.response_metadata["throw"]
print(reply.text)
print(f"Answer: {result['answer']}, from {result['llm_calls']} calls")
