"""Turns requests into batches, on threads and ahead of time. Every interface uses it."""
