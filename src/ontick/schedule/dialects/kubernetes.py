"""The schedules of Kubernetes's CronJobs, which Go's robfig/cron reads."""

import re

from ontick.durations import to_text
from ontick.schedule.dialects.grammar import Grammar, miscounted, preset_of, read_fields, words_of
from ontick.schedule.dialects.translation import Translation, on_either_day, to_translation
from ontick.schedule.parser import parse
from ontick.schedule.rules import MICROSECONDS, Every

_GRAMMAR = Grammar(range(7), sunday=0)


def read_kubernetes(text: str) -> Translation:
    zone = None
    prefix = re.match(r"(?:CRON_)?TZ=([\w/+-]+)\s+", text, re.IGNORECASE)
    if prefix:
        zone, text = prefix[1], text[prefix.end() :]
    words = words_of(text.replace("?", "*"))
    if words[:1] == ["@every"]:
        interval = parse(text, "either")
        if isinstance(interval, Every):
            whole_seconds = max(1, interval.period // MICROSECONDS)
            return Translation(f"@every {to_text(whole_seconds)}", zone=zone)
    if text.startswith("@"):
        return Translation(preset_of(words), zone=zone)
    if len(words) != 5:
        raise miscounted(words, "minute, hour, date, month and weekday")
    rule = read_fields(["0", *words], _GRAMMAR)
    *_, date, _, weekday = words
    if {"*", "*/1"}.isdisjoint(f"{date},{weekday}".split(",")):
        rule = on_either_day(rule)
    return to_translation([rule], zone=zone)
