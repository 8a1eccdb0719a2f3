"""Checks a sample of a dataset against its steps, before the first batch."""
