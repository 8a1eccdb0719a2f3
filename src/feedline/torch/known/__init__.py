"""The route for datasets and transforms that we know: threads make whole batches, ahead of time."""
