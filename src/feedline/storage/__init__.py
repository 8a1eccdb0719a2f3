"""Bytes by range: from local files, from URLs, and from copies of those.

- `store.Storage` lists, stats and reads paths and URLs alike, and gives their `blobs`.
- `fetch.Fetcher` reads many ranges of blobs at once, for the loader.
- `spans` is how kernels read a local file or memory without Python.
- `urls.public` is the form of a URL that messages and keys use.
"""
