"""A first chain: a question in, the final answer out."""

from langchain_throw import MathAnswerParser, ThrowReasoner

reasoner = ThrowReasoner(seed=0)
chain = reasoner | MathAnswerParser(as_type=int)
print(chain.invoke("Tom has 3 apples and buys 4 more. How many apples does he have?"))

reply = reasoner.invoke("Pens cost $3.79 each. How much do 143 pens cost?")
result = reply.response_metadata["throw"]
print(reply.text)
print(f"Answer: {result['answer']}, with {result['trust']} trust ({result['confidence']:.2f})")
print(f"{result['policy_tokens']} tokens in {result['seconds']:.0f} s")
