"""Watch a search as a stream, through a callback, through LangGraph, and as a picture."""

from langgraph.graph import START, MessagesState, StateGraph

from langchain_throw import ThrowCallbackHandler, ThrowReasoner

QUESTION = "A baker packs 7 trays of 12 rolls and sells 59 of them. How many rolls are left?"
reasoner = ThrowReasoner(seed=0)

for chunk in reasoner.stream(QUESTION):
    for block in chunk.content_blocks:
        print(block.get("reasoning") or block.get("text"), end="", flush=True)
print()


class Watcher(ThrowCallbackHandler):
    def on_classified(self, event, **kwargs):
        print(f"The question is {event.difficulty}")

    def on_widened(self, event, **kwargs):
        print(f"Now {event.width} branches")


reasoner.invoke(QUESTION, {"callbacks": [Watcher()]})

builder = StateGraph(MessagesState)
builder.add_node("solve", lambda state: {"messages": reasoner.invoke(state["messages"])})
builder.add_edge(START, "solve")
for event in builder.compile().stream({"messages": QUESTION}, stream_mode="custom"):
    print(event["name"])

reasoner.draw_search(QUESTION).save("search.html")
