"""The backend that makes batches on a GPU. Threads stage bytes, and Triton kernels do the rest."""
