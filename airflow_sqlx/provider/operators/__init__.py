"""The operators, and what they do in a worker."""
