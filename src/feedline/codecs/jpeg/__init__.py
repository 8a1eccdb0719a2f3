"""The JPEG decoder. docs/jpeg.md says how it works and why it stays in bounds."""
