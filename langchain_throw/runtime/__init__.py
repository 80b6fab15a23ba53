"""Stock transformers models over a tree-shaped KV cache."""
