"""The loader, and the engine (indices in, batches out) that every interface shares."""
