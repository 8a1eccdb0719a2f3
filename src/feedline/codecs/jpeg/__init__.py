"""The JPEG decoder. docs/internals/jpeg.md says how it works and why it stays in bounds."""
