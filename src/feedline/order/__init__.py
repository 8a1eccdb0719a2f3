"""Which samples come when, and the randomness that goes with them."""
