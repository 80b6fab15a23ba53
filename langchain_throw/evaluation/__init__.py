"""Problem files, and fitting a PRM head on them."""
