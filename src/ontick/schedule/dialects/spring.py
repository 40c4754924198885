"""The expressions of Spring 5.3 and later."""

import re

from ontick.schedule.dialects.grammar import Grammar, miscounted, preset_of, read_fields, words_of
from ontick.schedule.dialects.translation import Translation, to_translation

# At the end of a short month, Spring's 'W' moves on into the next one.
_GRAMMAR = Grammar(range(8), sunday=7, last_w=27)


def read_spring(text: str) -> Translation:
    words = words_of(text)
    if text.startswith("@"):
        return Translation(preset_of(words))
    if text == "-":  # how Spring turns a job off
        return Translation("@never")
    if len(words) != 6:
        raise miscounted(words, "second, minute, hour, date, month and weekday")
    *others, weekday = words
    # Spring's '*' starts on Monday, and its ranges take a Sunday at their start for 0.
    weekday = re.sub(r"(^|,)(?:7|sun)-", r"\g<1>0-", weekday.replace("*/", "1/"))
    return to_translation([read_fields([*others, weekday], _GRAMMAR)], "both")
