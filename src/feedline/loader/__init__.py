"""The `Loader`: its order, its saved state, and its part in a distributed job."""
