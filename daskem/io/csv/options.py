"""The options of `daskem.read` that apply to delimited text."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from daskem.errors import ArgumentError


@dataclass(frozen=True)
class TextOptions:
    """What the user says of a text file. Whatever is None is inferred from the file."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None  # the number of lines above the table
    na_values: Sequence[str] = ()
    text: Sequence[str] = ()  # the columns to keep as text
    encoding: str = "utf-8"

    @classmethod
    def parse(cls, **given: Any) -> Self:
        """Check the options as the user gave them, and spell the separator and encoding one way."""
        options = cls(**given)
        separator = "\t" if options.separator in ("tab", r"\t") else options.separator
        if len((separator or ",").encode()) != 1 or options.decimal not in (None, ".", ","):
            raise ArgumentError(
                "The separator must be one character or 'tab', and the decimal mark '.' or ',', "
                f"but got {separator!r} and {options.decimal!r}."
            )
        try:
            encoding = codecs.lookup(options.encoding).name
        except LookupError:
            raise ArgumentError(f"There is no encoding {options.encoding!r}. Try cp1252.") from None
        encoding = encoding.removesuffix("-sig")  # a byte-order mark is dropped in any case
        return replace(options, separator=separator, encoding=encoding)
