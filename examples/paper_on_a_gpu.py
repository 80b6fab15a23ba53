"""The paper's set-up beside Best-of-8. NEEDS A GPU of 24 GB, and downloads 18 GB."""

from langchain_throw import ThrowReasoner

QUESTION = "How many positive integers under 100 are divisible by 3 or by 5, but not by both?"
SEARCHES = {
    "Best-of-8": {"strategy": "best_of_n", "early_stop": False},
    "THROW as printed": {"early_stop": False},
    "THROW with the bound": {},
}

with ThrowReasoner(preset="paper", seed=0) as reasoner:
    reasoner.invoke("What is 1 + 1?")  # Loads the models, and warms the GPU up.
    for name, settings in SEARCHES.items():
        result = reasoner.invoke(QUESTION, **settings).response_metadata["throw"]
        cost = f"{result['policy_tokens']} tokens in {result['seconds']:.1f} s"
        print(f"{name}: {result['answer']}, {cost}")
