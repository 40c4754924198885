"""From seconds since the epoch to a datetime."""

from datetime import UTC, datetime, timedelta, tzinfo

# freezegun's datetime, which this module sees if it is imported under frozen time, drops `fold`.
_real_datetime: type[datetime] = next(kind for kind in datetime.__mro__ if kind.__module__ == "datetime")
EPOCH = _real_datetime(1970, 1, 1, tzinfo=UTC)


def from_timestamp(instant: float, zone: tzinfo) -> datetime:
    """`datetime.fromtimestamp` for any year. On Windows that one fails before 1970 and after 3000."""
    return (EPOCH + timedelta(seconds=instant)).astimezone(zone)
