import pytest

from ontick import CronError
from ontick.checks import identifier

FAMILY = "\U0001f468\u200d\U0001f469\u200d\U0001f467"
SCOTLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
HEART_ON_FIRE = "\u2764\ufe0f\u200d\U0001f525"


@pytest.mark.parametrize("name", [f"report {FAMILY}", SCOTLAND, HEART_ON_FIRE, "\U0001fae9", "می\u200cشود"])
def test_a_name_may_hold_joined_emoji(name):
    assert identifier(name, "name") == name


@pytest.mark.parametrize(
    "name", ["re\u200dport", "a\U000e0067", "a\u202eb", f"{FAMILY}\n", "a\x00", "\ud800"]
)
def test_a_name_may_hold_no_other_invisible_character(name):
    with pytest.raises(CronError, match="printable"):
        identifier(name, "name")
