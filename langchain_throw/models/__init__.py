"""A model's small files and its tokenizer, and the cache of what is loaded. No torch."""
