"""Sending alerts through Apprise, and having a pager close the incident that a problem opened."""

import inspect
import json
import re
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from ontick.errors import CronError, needs_extra
from ontick.monitoring import notices
from ontick.monitoring.notices import Notice
from ontick.monitoring.problems import Problem

with needs_extra("alerts"):
    import requests
    from apprise import Apprise, AppriseAsset
    from apprise.plugins import opsgenie, pagerduty, splunk

_REFUSED = "it was refused or not answered"


def open_service(url: str, scheme: str) -> Callable[[Notice], None]:
    """The function that sends an alert to an Apprise URL. No error quotes more than its `scheme`."""
    asset = _asset()
    service: Any = Apprise.instantiate(url, asset=asset)
    apprise = Apprise(asset=asset)
    if service is None or not apprise.add(service):
        hint = "; for a webhook, write json:// or jsons://" if scheme.lower().startswith("http") else ""
        raise CronError(f"Apprise cannot use the alert URL that starts with {scheme}{hint}")

    # Apprise's pagers have the action "map", under which a failure opens an incident and a success closes it.
    actions = service.template_args.get("action", {}).get("values", ())
    if "map" in actions and not re.search(r"[?&]action=", url):
        service.action = "map"
    if "map" in actions and service.action == "map":
        kind = _Opsgenie if isinstance(service, opsgenie.NotifyOpsgenie) else _Pager
        return kind(apprise, service).send
    if isinstance(service, pagerduty.NotifyPagerDuty) and not actions:
        raise CronError(
            f"this version of Apprise cannot close an incident for {scheme}; install apprise>=2.5"
        )
    return lambda notice: _notify(apprise, notices.title(notice.problem), notice.problem)


def _asset() -> AppriseAsset:
    """With either option on, Apprise sends from a thread pool, which Python refuses while it exits."""
    options: dict[str, Any] = {"async_mode": False}
    if "service_timeout" in inspect.signature(AppriseAsset).parameters:  # Its sockets still time out.
        options["service_timeout"] = 0
    return AppriseAsset(**options)


def _notify(apprise: Any, title: str, problem: Problem) -> None:
    has_arrived = apprise.notify(
        title=title,
        body=problem.message,
        body_format="text",  # so that it is escaped for a service that shows HTML
        notify_type="success" if problem.ended_at else "failure",
    )
    if not has_arrived:
        raise ConnectionError(_REFUSED)


class _Pager:
    """A service that keeps incidents. Apprise names each after its title."""

    def __init__(self, apprise: Apprise, service: Any) -> None:
        self._apprise = apprise
        self._service = service

    def send(self, notice: Notice) -> None:
        for incident in notice.incidents:
            self._send(incident, notice.problem)

    def _send(self, incident: str, problem: Problem) -> None:
        if isinstance(self._service, splunk.NotifySplunk):  # Apprise would give all its incidents one id.
            self._service.entity_id = incident
        room = self._service.body_maxlen - len(f"{incident}\r\n")  # PagerDuty refuses a longer one.
        _notify(self._apprise, incident, problem._replace(message=problem.message[:room]))


class _Opsgenie(_Pager):
    """Apprise closes only what this process remembers opening. Any host can close one by its alias."""

    def _send(self, incident: str, problem: Problem) -> None:
        service = self._service
        service.alias = sha256(incident.encode(errors="replace")).hexdigest()
        if not problem.ended_at:
            super()._send(incident, problem)
            return
        answer = requests.post(
            f"{opsgenie.OPSGENIE_API_LOOKUP[service.region_name]}/{service.alias}/close",
            params={"identifierType": "alias"},
            data=json.dumps({"source": "ontick", "note": problem.message}),
            headers={"Authorization": f"GenieKey {service.apikey}", "Content-Type": "application/json"},
            verify=service.verify_certificate,
            timeout=service.request_timeout,
        )
        if not answer.ok:
            raise ConnectionError(_REFUSED)
