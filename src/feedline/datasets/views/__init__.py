"""Sources that stand in front of other sources and change one thing about them."""
