"""Carries plans out on the processor, straight into the batch."""
