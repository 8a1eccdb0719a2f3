"""The disposable cache: where it is, and how its entries are written, checked and evicted."""
