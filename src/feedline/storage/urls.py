"""Tells URLs from paths, and keeps their credentials out of messages and keys."""

import re

_SCHEME = re.compile(r"[A-Za-z][\w+.-]+(://|::)")  # two letters or more: `C://data` is a path
_WEB = re.compile(r"https?://", re.IGNORECASE)
_USER = re.compile(r"(?<=://)(?:[^/\s@]*|[^/\n:@]+:(?!:|\d+[/?])[^\n@]*)(?:@[^/\s@]*)*@")
# A query may hold spaces and quotes, so nothing but the end of the line is sure to end it.
_QUERY = re.compile(r"(\bhttps?://[^\n?#]*)[?#].*", re.IGNORECASE)

# Parameters that show a query to be signed, as buckets, CDNs and web services name them.
_SIGNING = re.compile(
    r"x-(amz|goog|oss|obs|tos|bz)-.*|q-sign.*|temp_url_.*|sig|.*(signature|token|secret|password)_*"
    r"|.*(access|api|auth)[-_]?key.*|auth(orization)?|credentials?|expir.*|hmac|hdnts|jwt|hm|oh",
    re.IGNORECASE,
)
# Parameters that are part of a signature where there is one, and may name the file elsewhere.
_WITH_SIGNING = re.compile(
    r"googleaccessid|key-pair-id|keyname|urlprefix|policy|q-.*|response-.*|x-id|_nc_.*|md5|nonce"
    r"|timestamp|exp?|is|oe|s[eiprstv]|spr|sip|srt|sdd|ses|sk(oid|tid|[tesv])|s[auc]o?id|rsc[cdelt]",
    re.IGNORECASE,
)


def is_url(location: str) -> bool:
    return _SCHEME.match(location) is not None


def is_web(location: str) -> bool:
    return _WEB.match(location) is not None


def without_user(text: str) -> str:
    """The text without the `user:password@` of any URL in it."""
    return _USER.sub("", text)


def public(text: str) -> str:
    """The text without its URLs' users, passwords and web queries, which may be secret."""
    return _QUERY.sub(r"\1", without_user(text)) if "://" in text else text


def unsigned(location: str) -> str:
    """The location without its signature, so that it is the same each time the file is signed.

    The rest of the query stays, since it may be all that names the file. The location may be the
    part of a URL that follows some folder.
    """
    path, mark, query = without_user(location).partition("?")
    pairs = [(pair.partition("=")[0], pair) for pair in query.split("&")]
    if not any(_SIGNING.fullmatch(name) and name != pair for name, pair in pairs):
        return path + mark + query
    kept = [
        p for name, p in pairs if not (_SIGNING.fullmatch(name) or _WITH_SIGNING.fullmatch(name))
    ]
    return f"{path}?{'&'.join(kept)}" if kept else path


def first_link(location: str) -> tuple[str, str]:
    """Divides a chain such as `zip://a::s3://b.zip` into `zip://a` and `::s3://b.zip`.

    For a path or a plain URL, the second part is empty.
    """
    if not is_url(location):
        return location, ""
    head, mark, rest = location.partition("::")
    return head, mark + rest


def beside(location: str, name: str) -> str | None:
    """Another file of the same folder; None for a URL with a query, which opens no other file."""
    head, chain = first_link(location)
    if public(head) != without_user(head):
        return None
    return f"{head.rpartition('/')[0]}/{name}{chain}"


def join(folder: str, name: str) -> str:
    """The URL of `name` in a folder. In a chain (`zip://a::s3://b.zip`) the first link takes it."""
    head, chain = first_link(folder)
    return f"{head}{'' if head.endswith('/') else '/'}{name}{chain}"
