"""Ways to look at data and at a loader: bench, preview, check and statistics."""
