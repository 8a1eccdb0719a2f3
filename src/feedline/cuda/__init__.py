"""Plans carried out on a GPU: threads stage bytes and tasks, and Triton kernels do the rest."""
