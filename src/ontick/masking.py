"""Keeping secrets out of the text that ontick logs, stores, shows or sends."""

import re

MASK = "***"

_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,256}:)[^\s/]{1,1024}(?=@)")
_secrets: set[str] = set()


def remember(secret: str) -> None:
    """Have `mask` hide this value from now on."""
    if secret:
        _secrets.add(secret)


def mask(text: str) -> str:
    """The text without the passwords in its URLs, or any value given to `remember`."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _URL_PASSWORD.sub(rf"\1{MASK}", text)
