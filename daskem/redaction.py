"""Keep passwords, tokens and signatures out of all text that daskem shows.

The user information and the query of a URL are hidden wherever they appear. Libraries also quote
parts of a URL or of its storage options on their own, so the secrets in those are remembered.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote, unquote

_MASK = "***"
_USER_INFO = re.compile(
    r"""
    (?P<scheme> \w\w://? )             # `pathlib` leaves one slash of the two
    (?P<user_info>
        [^/:]* :(?! : | \d+/ ) [^@]* @  # a password may hold slashes, but is no port or chain
        (?: [^/?]* @ )?                # and it may hold an @
      | [^/?]+ @                       # a token alone
    )""",
    re.VERBOSE,
)
_QUERY = re.compile(
    r"""
    (?P<address>
        https?:/ [^?#]* (?= [?#] )
      | \w\w:/ .*? (?= \? [^/=]* = )   # outside HTTP, a ? with no `name=` after it is a glob
    )
    (?P<query> .* )""",
    re.VERBOSE,
)
_URL_IN_TEXT = re.compile(r"""\w{2,20}:/[^\s"<>]*[^\s"<>.,:')]""")  # less any punctuation after it
_SECRET_NAME = re.compile("auth|code|connection|cookie|cred|key|pass|pwd|secret|sig|token", re.I)
_AUTHORIZATION = re.compile(r"(?<=Authorization': ')[^']+")  # in the repr of aiohttp's errors
_MIN_SECRET_LENGTH = 6  # hiding a shorter one everywhere would garble ordinary words

_secrets: set[str] = set()


def without_credentials(url: str) -> str:
    """Return a URL, or a chain of them, without user information and queries."""
    without_user_info = _USER_INFO.sub(r"\g<scheme>", url)
    return _QUERY.sub(r"\g<address>", without_user_info)


class SecretURL(str):
    """A URL whose repr leaves its credentials out."""

    def __repr__(self) -> str:
        return repr(without_credentials(self))


def redact(text: str) -> str:
    """Replace the secrets in any text with asterisks."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, _MASK)
    text = _AUTHORIZATION.sub(_MASK, text)
    return _URL_IN_TEXT.sub(_mask_url, text)


def _mask_url(match: re.Match[str]) -> str:
    """Return a matched URL with asterisks in place of its user information and its query."""
    url = _USER_INFO.sub(rf"\g<scheme>{_MASK}@", match[0])
    return _QUERY.sub(rf"\g<address>?{_MASK}", url)


def remember_secrets(url: str, options: Mapping[str, Any] | None = None) -> None:
    """Make `redact` hide the secrets of a URL and its storage options, also outside any URL."""
    for secret in (*_url_secrets(url), *_option_secrets(options or {})):
        decoded = unquote(secret)
        spellings = secret, decoded, quote(decoded, safe="")
        _secrets.update(text for text in spellings if len(text) >= _MIN_SECRET_LENGTH)


def _url_secrets(url: str) -> Iterator[str]:
    """Yield the parts of a URL's user information and query that a library might quote."""
    for match in _USER_INFO.finditer(url):
        user_info = match["user_info"].removesuffix("@")
        password = user_info.partition(":")[2]
        if password:
            yield user_info
            yield password
        else:
            yield f"{user_info}@"
        if "/" in password:  # a store splits it there, into a bucket and a key
            yield user_info.partition("/")[0]
            yield password.partition("/")[2]
    if with_query := _QUERY.search(url):
        query = with_query["query"]
        yield query
        parameters = dict(re.findall(r"([^?#&=]+)=([^&]*)", query))
        yield from _option_secrets(parameters)


def _option_secrets(options: Mapping[str, Any]) -> Iterator[str]:
    """Yield the values of nested options that are named like secrets, and those in their URLs."""
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _option_secrets(value)
        elif isinstance(value, str) and _SECRET_NAME.search(str(name)):
            yield value
        elif isinstance(value, str):
            yield from _url_secrets(value)


@contextmanager
def redacted_errors() -> Iterator[None]:
    """Redact any error that leaves the block, and all the errors that it was raised from."""
    try:
        yield
    except BaseException as error:
        safe = _redact_chain(error, seen={})
        if safe is error:
            raise
        context = safe.__context__
        try:
            raise safe
        finally:
            safe.__context__ = context  # `raise` has just linked it to the unredacted error


def _redact_chain(error: BaseException, seen: dict[int, BaseException]) -> BaseException:
    """Redact an error with its causes. `seen` has those done, by id, since links may loop."""
    if id(error) in seen:
        return seen[id(error)]
    safe = _redact_error(error)
    seen[id(error)] = safe
    suppress_context = error.__suppress_context__  # setting a cause changes it
    for link in ("__cause__", "__context__"):
        earlier = getattr(error, link)
        if earlier is not None:
            setattr(safe, link, _redact_chain(earlier, seen))
    safe.__suppress_context__ = suppress_context
    return safe


def _redact_error(error: BaseException) -> BaseException:
    """Redact one error in place. If it builds its text from other parts, return a substitute."""
    error.args = tuple(redact(arg) if isinstance(arg, str) else arg for arg in error.args)
    for name in ("filename", "filename2", "strerror", "message"):
        value = getattr(error, name, None)
        if isinstance(value, str) and redact(value) != value:
            with suppress(AttributeError):  # a property with no setter
                setattr(error, name, redact(value))
    texts = [str(error), *(repr(arg) for arg in error.args if not isinstance(arg, str))]
    if all(redact(text) == text for text in texts):
        return error
    substitute = OSError(f"{type(error).__name__}: {redact(str(error))}")
    return substitute.with_traceback(error.__traceback__)
