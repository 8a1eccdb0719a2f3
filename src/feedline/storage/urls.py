"""Telling URLs from paths, and keeping their credentials to ourselves."""

import re

_SCHEME = re.compile(r"[A-Za-z][\w+.-]+(://|::)")  # two letters or more: `C://data` is a path
_USER = re.compile(r"(?<=://)(?:[^/\s@]*|[^/\s:@]+:(?!:|\d+/)[^\s@]*)(?:@[^/\s@]*)*@")
_QUERY = re.compile(r"(\bhttps?://[^\n?#]*)[?#][^\s'\"]*")


def is_url(location: str) -> bool:
    return _SCHEME.match(location) is not None


def without_user(text: str) -> str:
    """The text without the `user:password@` of any URL in it."""
    return _USER.sub("", text)


def public(text: str) -> str:
    """The text without what can be secret in its URLs: user, password and a web address's query."""
    return _QUERY.sub(r"\1", without_user(text)) if "://" in text else text


def join(folder: str, name: str) -> str:
    """The URL of `name` in a folder. In a chain (`zip://a::s3://b.zip`) the first link takes it."""
    head, chain, rest = folder.partition("::") if is_url(folder) else (folder, "", "")
    return f"{head}{'' if head.endswith('/') else '/'}{name}{chain}{rest}"
