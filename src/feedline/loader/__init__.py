"""The `Loader`, its saved state, and what it does for the frameworks that run training loops."""
