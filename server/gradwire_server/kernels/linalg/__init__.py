"""Dense products, solves and decompositions."""
