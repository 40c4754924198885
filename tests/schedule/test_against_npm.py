"""Agreement with npm's `cron` 4.4.2, on the answers that npm_vectors.cjs recorded."""

import gzip
import json
import re
from collections import Counter
from datetime import datetime
from pathlib import Path

from ontick import CronTime, validate_cron_expression
from ontick.schedule import timeline_of

LINES = gzip.decompress(Path(__file__).with_name("npm_vectors.jsonl.gz").read_bytes()).splitlines()
VECTORS = [json.loads(line) for line in LINES]
ACCEPTED = [vector for vector in VECTORS if len(vector) > 1]
SHARED = [vector for vector in ACCEPTED if validate_cron_expression(vector[0])]

SIZES = (60, 60, 24, 31, 12, 7)
LAST_VALUES = (59, 59, 23, 31, 12, 6)


def has_overlong_step(text):
    fields = zip(reversed(text.split()), reversed(SIZES), strict=False)
    return any(int(step) > size for field, size in fields for step in re.findall(r"/(\d+)", field))


def test_what_npm_refuses_is_refused():
    refused = [vector[0] for vector in VECTORS if len(vector) == 1]
    assert len(refused) > 500
    assert [text for text in refused if validate_cron_expression(text)] == [" @weekends"]


def test_what_npm_accepts_is_accepted():
    assert len(SHARED) > 4000
    for text, *_ in ACCEPTED:
        name_joined_to_digit = re.search(r"\d[a-z]|[a-z]\d", text.lower())  # npm reads '0wed' as '03'
        assert validate_cron_expression(text).valid != bool(has_overlong_step(text) or name_joined_to_digit)


def test_text_is_the_same_unless_npm_widens_a_field():
    for text, theirs, *_ in SHARED:
        fields = zip(CronTime(text).to_json(), theirs.split(), SIZES, LAST_VALUES, strict=True)
        for field, their_field, size, last in fields:
            all_but_last = ",".join(map(str, range(last - size + 1, last)))
            assert their_field == ("*" if field == all_but_last else field), text


def is_repeated(instant, zone):
    moment = datetime.fromtimestamp(instant, zone)
    return moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset()


def ends_a_gap(instant, zone):
    before, after = (datetime.fromtimestamp(t, zone).utcoffset() for t in (instant - 1, instant))
    return after > before


def test_runs_are_the_same_but_for_the_rules_at_clock_changes():
    tally = Counter()
    for text, _, zone, start, *gaps in SHARED:
        timeline = timeline_of(CronTime(text, zone))
        for gap in gaps:
            ours, theirs = timeline.after(start), start + gap
            if ours == theirs:
                tally["same"] += 1
            elif ends_a_gap(ours, timeline.zone) and 0 < theirs - ours < 60:
                tally["npm keeps the seconds of a moved run"] += 1
            else:
                assert is_repeated(ours, timeline.zone) or is_repeated(theirs, timeline.zone), (
                    text,
                    zone,
                    start,
                )
                tally["in a repeat"] += 1
            start = theirs
    assert tally == {"same": 16452, "npm keeps the seconds of a moved run": 15, "in a repeat": 73}
