"""The backend that makes batches on the processor."""
