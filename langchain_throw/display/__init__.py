"""Show a search to a person: in words, and as a picture."""
