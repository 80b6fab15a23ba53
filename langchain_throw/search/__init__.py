"""The strategies. They decide what to sample, and know nothing of models or of LangChain."""
