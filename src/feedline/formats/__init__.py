"""File formats, read and written: lists, tables and records."""
