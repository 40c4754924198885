"""The typos that people make in writing a schedule, or in pasting one. They are suggested, never accepted."""

import re
import unicodedata

_CORRECTIONS = (
    ("[\u200b-\u200f\u2060]", ""),  # invisible
    ("[\u2010-\u2015\u2212]", "-"),  # a word processor's dashes
    ("^['\"`\u2018\u201c] ?(.*?) ?['\"`\u2019\u201d]$", r"\1"),  # quoted
    (r" ?([,-]) ?| ?(/) ", r"\1\2"),  # mon, tue
    (r"(?<=[0-9*])\*", " *"),  # */5* * * *
    (r"^((?:[^\s?]+ ){5}[^\s?]+) \*$", r"\1"),  # every year; with a '?' it is Quartz's, whose weekdays differ
    (r"^(?:[0*] )?0?([0-9]{1,2}):0?([0-9]{1,2})(?: \* \* \*)?$", r"\2 \1 * * *"),  # 9:30
    (r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$", r"\g<0>T00:00"),
    (r"^(?:@?every )?([0-9]+) ?(ms|(?!mo|mil)[smhdw])[a-z]*$", r"@every \1\2"),  # 5 minutes
    (r"^@?every ([0-9]+) ?(day|week|month|year)s?(?= from )", r"@every \1 \2s"),
    (r"^@?every (day|week|month|year)(?= from )", r"@every 1 \1"),
    (r"^@?every other (day|week|month|year)(?= from )", r"@every 2 \1s"),
    (r"^@every ([0-9]+) ?(ms|(?!mo|mil)[smh])[a-z]+ ", r"@every \1\2 "),  # 5 minutes except ...
    (r" (?:ex[cept]{3,4}|excluding) ", " except "),
    (r",? (?:or|&|\|) ", " and "),
    (r" except (?:on )?(\S+) holidays\b", r" on \1 workdays"),
    (r" (?:un)?till? ", " until "),
    (r" (?:form|since|starting) ", " from "),
    (r"( on \S+) (?:work|working|business|trading) ?days?\b", r"\1 workdays"),
    (r"^[a-z]+$", r"@\g<0>"),  # daily
)


def corrected(text: str) -> str:
    """A guess at what was meant by text whose words are one space apart. It may be no schedule either."""
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), unicodedata.normalize("NFKC", text))
    for typo, correction in _CORRECTIONS:
        text = re.sub(typo, correction, text, flags=re.IGNORECASE)
    return text
