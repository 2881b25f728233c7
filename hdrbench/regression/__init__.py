"""The regression gate: baseline files and the comparison of scores with them."""
