"""A recovery closes the incident that its problem opened. Local servers stand in for the pagers."""

import pytest

from ontick import CronError, Scheduler
from tests.contract.support import ignore, in_memory, on_stores
from tests.monitoring.support import Switch

pytest.importorskip("apprise")

from apprise.plugins import opsgenie, pagerduty, splunk

CAN_RESOLVE = "action" in pagerduty.NotifyPagerDuty.template_args
URLS = {"opsgenie": "opsgenie://apikey", "splunk": "splunk://routingkey@apikey"}
if CAN_RESOLVE:
    URLS["pagerduty"] = "pagerduty://routingkey@apikey"


class Pager:
    """Reads a server's requests as the service would."""

    def __init__(self, name, server):
        self.name, self.url, self.server = name, URLS[name], server

    def event(self, request):
        body = request.json()
        if self.name == "pagerduty":
            assert len(body.get("payload", {}).get("summary", "")) <= 1024
            return body["dedup_key"], body["event_action"] == "trigger"
        if self.name == "splunk":
            return body["entity_id"], body["message_type"] == "CRITICAL"
        assert request.headers["Authorization"] == "GenieKey apikey"
        if request.path == "/v2/alerts":
            return body["alias"], True
        assert request.query == {"identifierType": ["alias"]}
        return request.path.removeprefix("/v2/alerts/").removesuffix("/close"), False

    def incidents(self):
        """Whether each is open, in the order in which they were opened."""
        return list(dict(map(self.event, self.server.requests)).values())


@pytest.fixture(params=URLS)
def pager(request, server, monkeypatch):
    server.body = b'{"requestId": "not-the-id-of-the-alert"}'
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"{server.url}/v2/enqueue")
    monkeypatch.setitem(opsgenie.OPSGENIE_API_LOOKUP, "us", f"{server.url}/v2/alerts")
    monkeypatch.setattr(splunk.NotifySplunk, "notify_url", server.url)
    for service in (pagerduty.NotifyPagerDuty, opsgenie.NotifyOpsgenie, splunk.NotifySplunk):
        monkeypatch.setattr(service, "request_rate_per_sec", 0)
    return Pager(request.param, server)


def add_switches(scheduler, schedules):
    ticks = [Switch("boom " * 100) for _ in schedules]
    for number, (schedule, tick) in enumerate(zip(schedules, ticks, strict=True)):
        scheduler.add(schedule, tick, name=f"{number}-{'long' * 30}", error_handler=ignore)
    return ticks


@in_memory
def test_a_recovery_closes_only_its_own_incident(place, clock, pager):
    _, second = add_switches(place.started(alerts=[pager.url]), ["1 * * * *", "2 * * * *"])
    clock.advance("1h")
    assert pager.incidents() == [True, True]
    second.is_broken = False
    clock.advance("1h")
    assert pager.incidents() == [True, False]


@on_stores
def test_another_process_closes_it_also_after_a_refusal(place, clock, pager):
    pager.server.statuses = [200, 503]
    for is_broken in (True, False):
        scheduler = place.started(alerts=[pager.url])
        [tick] = add_switches(scheduler, ["* * * * *"])
        tick.is_broken = is_broken
        clock.advance("90s")
        scheduler.stop()
    assert (len(pager.server.requests), pager.incidents()) == (3, [False])


@in_memory
def test_a_summarys_incident_closes_with_the_last_of_its_problems(place, clock, pager):
    ticks = add_switches(place.started(alerts=[pager.url]), ["@hourly"] * 12)
    for tick in ticks:
        clock.advance("1h")
        assert pager.incidents() == [True]
        tick.is_broken = False
    clock.advance("1h")
    assert pager.incidents() == [False]


@in_memory
def test_a_summary_of_recoveries_closes_each_incident(place, clock, pager):
    ticks = add_switches(place.started(alerts=[pager.url]), [f"0 {hour}-23 * * *" for hour in range(1, 8)])
    clock.advance("7h")
    assert pager.incidents() == [True] * 7
    for tick in ticks:
        tick.is_broken = False
    clock.advance("1h")
    assert pager.incidents() == [False] * 7


if not CAN_RESOLVE:  # not a skip, which would fail CI's run on the newest versions

    def test_an_apprise_that_would_page_for_a_recovery_is_refused():
        with pytest.raises(CronError, match="cannot close an incident for pagerduty://"):
            Scheduler(alerts=["pagerduty://routingkey@apikey"])
