"""Finding a value in text, however quoting or escaping has changed it.

No kind of quoting alters a letter, a digit, `_`, `.` or `-`. So a value is found by those, with a pattern
between them for the ways in which each other character can be written.
"""

import re
from functools import lru_cache

_LONGEST_PIECE = 500  # compiling a pattern for more at once would be slow
_MOST_BACKSLASHES = 16  # each round of quoting doubles them
_SPECIAL = r"([^A-Za-z0-9_.-]+)"
_ESCAPE_LETTERS = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f", "\v": "v", "\a": "a"}
_ENTITIES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}


def replace_spellings(text: str, value: str, replacement: str, before: str = "", after: str = "") -> str:
    """The text with `replacement` for each spelling of a value.

    `before` and `after` are patterns that say what must stand around it.
    """
    if not (before or after):
        text = text.replace(value, replacement)
    for piece, plain_parts in _pieces(value):
        if all(part in text for part in plain_parts):
            text = _pattern(piece, before, after).sub(replacement, text)
    return text


@lru_cache(maxsize=4096)
def _pieces(value: str) -> list[tuple[str, list[str]]]:
    """A value in pieces of about equal length, each with the parts of it that no quoting alters."""
    count = len(value) // _LONGEST_PIECE + 1
    size = len(value) // count + 1
    pieces = [value[start : start + size] for start in range(0, len(value), size)]
    return [(piece, re.split(_SPECIAL, piece)[::2]) for piece in pieces]


@lru_cache(maxsize=4096)
def _pattern(value: str, before: str, after: str) -> re.Pattern[str]:
    parts = re.split(_SPECIAL, value)
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = map(_pattern_for_special, parts[1::2])
    return re.compile(before + "".join(parts) + after)


def _pattern_for_special(characters: str) -> str:
    """A pattern for a stretch of characters that quoting may alter.

    It takes them in any order. That finds little more than the value, and keeps the search from backtracking.
    """
    distinct = set(characters)
    if "'" in distinct:
        distinct.add('"')  # a shell writes ' as '"'"'
    one = "|".join(spelling for character in sorted(distinct) for spelling in _spellings_of(character))
    if "\\" not in distinct:
        one = rf"\\{{0,{_MOST_BACKSLASHES}}}+(?:{one})"
    least = most = len(characters)
    if distinct & {"\\", '"'}:  # these are escaped by adding more of their kind
        most *= _MOST_BACKSLASHES
    return f"(?:{one}){{{least},{most}}}"


def _spellings_of(character: str) -> list[str]:
    """Patterns for one character. Those for escapes begin after the backslash."""
    number = ord(character)
    try:
        utf8 = character.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # half of a surrogate pair, which JSON can hold
        utf8 = character.encode(errors="surrogatepass")
    utf16 = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escapes = {
        f"x{number:02x}",
        f"U{number:08x}",
        r"\\+".join(f"u{unit}" for unit in utf16),
        r"\\+".join(f"x{byte:02x}" for byte in utf8),
        r"\\+".join(f"{byte:03o}" for byte in utf8),
    }
    if character in _ESCAPE_LETTERS:
        escapes.add(_ESCAPE_LETTERS[character])
    spellings = [
        "".join(f"%(?:25)?(?i:{byte:02x})" for byte in utf8),
        f"&#(?:0*{number}|(?i:x0*{number:x}));",
        rf"(?<=\\)(?i:{'|'.join(sorted(escapes))})",
    ]
    if character in _ENTITIES:
        spellings.append(f"&{_ENTITIES[character]};")
    if character == " ":
        spellings.append(r"\+")
    return [*spellings, re.escape(character)]
