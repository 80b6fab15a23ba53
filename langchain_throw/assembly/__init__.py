"""A plan in, and a job with a loaded policy and scorer out."""
