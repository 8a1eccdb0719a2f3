"""Bytes by range: from local files, from URLs, and from copies of those."""
