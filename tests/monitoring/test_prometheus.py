import pytest

from ontick import CronError, RetryLater, Scheduler
from ontick.testing import VirtualClock
from tests.contract.support import at, fail, ignore, in_memory, nothing, on_stores
from tests.monitoring.support import EACH_MINUTE, check_with_promtool

prometheus_client = pytest.importorskip("prometheus_client")

from ontick.prometheus import SchedulerCollector  # noqa: E402


class Metrics:
    def __init__(self, scheduler, **options):
        self.registry = prometheus_client.CollectorRegistry()
        self.registry.register(SchedulerCollector(scheduler, **options))

    def __call__(self, metric, **labels):
        return self.registry.get_sample_value(f"ontick_{metric}", labels)

    def text(self):
        return prometheus_client.generate_latest(self.registry).decode()


def test_the_metrics_follow_the_runs(place, clock):
    scheduler, seen = place.started(), []
    metrics = Metrics(scheduler)
    scheduler.add(
        "1 0 * * *", lambda: (seen.append(metrics("running_runs")), clock.advance("3s")), name="slow"
    )
    scheduler.add("2 0 * * *", fail, name='a "bad"\\ one', retries=1, error_handler=ignore)
    scheduler.task("mail")(nothing)
    assert metrics("runs_total", name="slow", outcome="succeeded") == 0
    assert metrics("last_success_timestamp_seconds", name="slow") is None
    scheduler.enqueue("mail")
    scheduler.enqueue_many("mail", [None] * 2, at="1h")
    clock.advance("3m")

    assert metrics("runs_total", name="slow", outcome="succeeded") == 1
    assert metrics("runs_total", name='a "bad"\\ one', outcome="failed") == 2
    assert metrics("last_success_timestamp_seconds", name="slow") == pytest.approx(at(63).timestamp(), abs=1)
    assert metrics("last_success_timestamp_seconds", name="mail") == pytest.approx(at(0).timestamp(), abs=1)
    assert metrics("run_duration_seconds_sum", name="slow") == 3
    assert [metrics("run_duration_seconds_bucket", name="slow", le=le) for le in ("1.0", "10.0")] == [0, 1]
    assert metrics("run_lateness_seconds_count") == metrics("run_lateness_seconds_bucket", le="1.0") == 3
    assert (seen, metrics("running_runs"), metrics("waiting_runs")) == ([1], 0, 2)
    assert (metrics("problems", kind="failing"), metrics("problems", kind="stuck")) == (1, 0)
    assert metrics("healthy") == 1
    check_with_promtool(metrics.text())


def test_lateness_is_right_across_a_change_of_the_clocks_and_leaves_out_a_backfill():
    scheduler = Scheduler(time_zone="Europe/Paris")
    metrics = Metrics(scheduler)
    with VirtualClock("2030-03-31T00:58:00Z") as clock, scheduler:
        scheduler.add("59 1 * * *", nothing, name="load")
        clock.jump("3m")
        scheduler.backfill("load", "2030-03-01", "2030-03-02")
        clock.advance("1s")
    assert (metrics("run_lateness_seconds_count"), metrics("run_lateness_seconds_sum")) == (1, 120)


@on_stores
def test_the_last_success_is_that_of_any_host(place, clock):
    place.started().add(EACH_MINUTE, nothing, name="sync")
    clock.advance("65s")
    metrics = Metrics(place.scheduler())
    assert metrics("last_success_timestamp_seconds", name="sync") == pytest.approx(at(60).timestamp(), abs=1)
    assert (metrics("runs_total", name="sync", outcome="succeeded"), metrics("healthy")) == (0, 0)


@in_memory
def test_the_series_are_bounded_and_no_run_is_lost(place, clock):
    scheduler = place.started()
    metrics, chosen = Metrics(scheduler), Metrics(scheduler, names=["tenant-999"])
    for number in range(1000):
        scheduler.add(EACH_MINUTE, nothing, name=f"tenant-{number}")
    clock.advance("1m")
    assert metrics.text().count("\n") < 2100
    assert metrics("runs_total", name="(other)", outcome="succeeded") == 900
    assert chosen("runs_total", name="(other)", outcome="succeeded") == 999
    assert chosen("last_success_timestamp_seconds", name="tenant-999") == at(60).timestamp()


def test_a_removed_job_loses_its_series(place, clock):
    scheduler = place.started()
    metrics = Metrics(scheduler)
    scheduler.add(EACH_MINUTE, nothing, name="sync")
    clock.advance("65s")
    assert "sync" in metrics.text()
    scheduler.remove("sync")
    assert "sync" not in metrics.text()


def test_a_scrape_works_without_the_store(tmp_path, caplog):
    (tmp_path / "jobs.db").write_text("This is no database. " * 100)
    metrics = Metrics(Scheduler(store=f"sqlite:///{tmp_path}/jobs.db"))
    assert (metrics("healthy"), metrics("waiting_runs")) == (0, None)
    assert caplog.text.count("Some metrics cannot be read") == 1


def test_one_name_is_not_taken_for_a_list():
    with pytest.raises(CronError, match="must be a list"):
        SchedulerCollector(Scheduler(), names="backup")


def test_a_postponement_is_counted_apart_and_every_kind_of_problem_has_a_series(place, clock):
    def poll():
        raise RetryLater("1h")

    scheduler = place.started()
    metrics = Metrics(scheduler)
    scheduler.enqueue(scheduler.task(poll))
    clock.advance("90m")
    assert [metrics("runs_total", name="poll", outcome=each) for each in ("postponed", "failed")] == [2, 0]
    assert [metrics("problems", kind=each) for each in ("failing", "crashing", "invalid")] == [0, 0, 0]
