"""Other systems' schedules, written again as ontick spells them. What has no such spelling is refused."""

from typing import Literal, TypeAlias

from ontick.errors import CronError
from ontick.schedule.dialects.croniter import read_croniter
from ontick.schedule.dialects.jenkins import read_jenkins
from ontick.schedule.dialects.kubernetes import read_kubernetes
from ontick.schedule.dialects.quartz import read_aws, read_quartz
from ontick.schedule.dialects.spring import read_spring
from ontick.schedule.dialects.systemd import read_systemd
from ontick.schedule.dialects.translation import Translation
from ontick.schedule.plain_parser import BOM, MAX_LENGTH

__all__ = ["SYSTEMS", "Dialect", "Translation", "default_zone", "translate"]

Dialect: TypeAlias = Literal["quartz", "spring", "aws", "kubernetes", "systemd", "jenkins", "croniter"]

SYSTEMS = {
    "quartz": "Quartz",
    "spring": "Spring",
    "aws": "AWS EventBridge",
    "kubernetes": "Kubernetes",
    "systemd": "systemd",
    "jenkins": "Jenkins",
    "croniter": "croniter",
}


def translate(text: str, dialect: Dialect, seed: str | None = None) -> Translation:
    """The schedule that a system would keep for the text, or a `CronError` that says why there is none.

    `seed` is what Jenkins or croniter would hash to choose the value of an `H`.
    """
    if len(text) > MAX_LENGTH:
        raise CronError(f"it has more than {MAX_LENGTH:,} characters")
    text = text.replace(BOM, " ").strip()
    match dialect:
        case "quartz":
            return read_quartz(text)
        case "spring":
            return read_spring(text)
        case "aws":
            return read_aws(text)
        case "kubernetes":
            return read_kubernetes(text)
        case "systemd":
            return read_systemd(text)
        case "jenkins":
            return read_jenkins(text, seed)
        case "croniter":
            return read_croniter(text, seed)


def default_zone(dialect: Dialect) -> str | None:
    """EventBridge runs in UTC, as a cluster's controller mostly does. The others run in their host's zone."""
    if dialect in ("aws", "kubernetes"):
        return "UTC"
    return None
