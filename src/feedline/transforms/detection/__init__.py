"""The steps of detection."""
