"""The backend for `django.tasks`. Run inside the project, on Django 6."""

from datetime import UTC, datetime, timedelta
from functools import partial

import django
from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.tasks import default_task_backend, signals, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.test import TestCase, override_settings
from shop.models import Order

from ontick import CronError, GiveUp, JobConfig
from ontick.django import scheduler
from ontick.django.tasks import Backend
from ontick.django.testing import run_enqueued, virtual_clock
from probe import tasks
from probe.tasks import OutOfTea, count_orders, echo, give_up, make, place, succeed_at, wait_for_order

NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)


def with_options(**options):
    return override_settings(
        TASKS={"default": {"BACKEND": "ontick.django.tasks.Backend", "OPTIONS": options}}
    )


class Tasks(TestCase):
    def fails(self, result, error):
        with self.assertRaises(error):
            run_enqueued()
        result.refresh()
        assert result.status == "FAILED"
        assert result.finished_at
        return result.errors[-1]

    def test_a_result_follows_its_task(self):
        result = echo.enqueue(1, (2, b"three"), self_={4: None}, task="five")
        assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
        assert echo.get_result(result.id) == result
        assert [run.job for run in run_enqueued()] == ["probe.tasks.echo"]
        result.refresh()
        assert (result.status, result.attempts, result.errors) == ("SUCCESSFUL", 1, [])
        assert result.return_value == [[1, [2, "three"]], {"self_": {"4": None}, "task": "five"}]
        assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at

    def test_a_return_value_that_looks_like_a_secret_comes_back_whole(self):
        link = "https://app:hunter2@files.example/report.csv?signature=abcdef"
        result = echo.enqueue(link)
        run_enqueued()
        result.refresh()
        assert result.return_value == [[link], {}]

    def test_a_jobs_payload_is_keyword_arguments_and_never_names_what_to_import(self):
        call = scheduler.get_run(place.enqueue("eve").id).payload
        scheduler.cancel(scheduler.in_progress()[0].id)
        scheduler.register(JobConfig("@yearly", name="job", task="probe.tasks.echo", payload=call))
        scheduler.trigger("job")
        assert [run.result for run in run_enqueued()] == [[[], call]]
        scheduler.register(JobConfig("@yearly", name="django.tasks", task="django.tasks", payload=call))
        run = scheduler.trigger("django.tasks")
        self.assertRaisesRegex(CronError, "name the task itself", run_enqueued)
        self.assertRaises(TaskResultDoesNotExist, default_task_backend.get_result, run.id)
        assert not Order.objects.exists()

    def test_a_rollback_undoes_it(self):
        with transaction.atomic():
            result = echo.enqueue()
            transaction.set_rollback(True)
        self.assertRaises(TaskResultDoesNotExist, result.refresh)

    def test_higher_priorities_go_first(self):
        for priority in (0, -100, 100, 1):
            place.using(priority=priority).enqueue(str(priority))
        run_enqueued()
        assert [order.email for order in Order.objects.order_by("pk")] == ["100", "1", "0", "-100"]

    def test_it_waits_for_run_after(self):
        with virtual_clock(NEW_YEAR) as clock:
            later = echo.using(run_after=NEW_YEAR + timedelta(hours=1), queue_name="mail", priority=3)
            result, past = later.enqueue(), echo.using(run_after=NEW_YEAR - timedelta(days=9)).enqueue()
            clock.advance(hours=2)
        result = echo.get_result(result.id)
        assert (result.task, result.enqueued_at, result.started_at) == (later, NEW_YEAR, later.run_after)
        assert echo.get_result(past.id).started_at == NEW_YEAR

    @override_settings(USE_TZ=False)
    def test_times_are_naive_without_use_tz(self):
        with virtual_clock(NEW_YEAR) as clock:
            result = echo.using(run_after=datetime(2030, 1, 1, 2)).enqueue()
            clock.advance(hours=1)
        result.refresh()
        assert (result.enqueued_at, result.started_at) == (datetime(2030, 1, 1, 1), datetime(2030, 1, 1, 2))

    async def test_an_async_task_from_async_code(self):
        await Order.objects.acreate()
        result = await count_orders.aenqueue()
        await sync_to_async(run_enqueued)()
        await result.arefresh()
        assert result.return_value == 1

    def test_an_error_has_its_class_and_traceback(self):
        for result in (lambda: succeed_at.enqueue(2), lambda: count_orders.enqueue(fail=True)):
            with self.assertLogs("django.tasks", "ERROR") as logs:
                error = self.fails(result(), OutOfTea)
            assert error.exception_class is OutOfTea
            assert "raise OutOfTea" in error.traceback
            assert logs.records[0].exc_info[0] is OutOfTea
        assert self.fails(make.enqueue("nothing"), KeyError).exception_class is KeyError

    @with_options(retries=2, retry_delay="1m")
    def test_retries_are_attempts_of_one_result(self):
        with virtual_clock(NEW_YEAR) as clock:
            result = succeed_at.enqueue(3)
            clock.advance()
            result.refresh()
            assert (result.status, result.attempts, result.finished_at) == ("READY", 1, None)
            clock.advance(hours=1)
        result.refresh()
        assert result.return_value == [result.id, "RUNNING", 2]
        assert (result.attempts, result.started_at) == (3, NEW_YEAR)
        assert result.last_attempted_at > NEW_YEAR

    def test_a_postponed_task_is_ready_and_has_no_error(self):
        with self.assertNoLogs("django.tasks", "ERROR"), virtual_clock(NEW_YEAR) as clock:
            result = wait_for_order.enqueue()
            clock.advance(seconds=90)
            result.refresh()
            assert (result.status, result.errors, result.finished_at) == ("READY", [], None)
            Order.objects.create()
            clock.advance(minutes=1)
        result.refresh()
        assert (result.status, result.errors, result.return_value) == ("SUCCESSFUL", [], [3, 0])

    @with_options(retries=2)
    def test_a_task_that_gives_up_is_not_retried(self):
        assert self.fails(give_up.enqueue(), GiveUp).exception_class is GiveUp

    @with_options(time_limit="0.05s")
    def test_a_time_limit_is_a_failure(self):
        assert self.fails(count_orders.enqueue(wait=60), TimeoutError).exception_class is TimeoutError

    def test_a_cancelled_task_has_failed(self):
        result = echo.enqueue()
        scheduler.cancel(result.id)
        result.refresh()
        assert (result.status, result.attempts) == ("FAILED", 0)
        assert "cancelled" in result.errors[0].traceback
        assert issubclass(result.errors[0].exception_class, Exception)

    def test_a_return_value_is_kept_whole_or_fails_the_task(self):
        result = make.enqueue("much")
        run_enqueued()
        assert make.get_result(result.id).return_value == "x" * 900_000
        assert self.fails(make.enqueue("too much"), CronError).exception_class is CronError
        assert self.fails(make.enqueue("a set"), TypeError).exception_class is TypeError

    def test_arguments_must_be_json(self):
        self.assertRaises(TypeError, echo.enqueue, NEW_YEAR)

    def test_other_ids_are_no_results(self):
        for id in ("", "nonsense", "9" * 30, "123456", scheduler.enqueue("place").id):
            self.assertRaises(TaskResultDoesNotExist, default_task_backend.get_result, id)
        self.assertRaises(TaskResultMismatch, make.get_result, echo.enqueue().id)

    def test_signals_tell_of_each_step(self):
        heard = []

        def hear(sender, task_result, **_):
            heard.append((sender, task_result.status))

        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(hear)
            self.addCleanup(signal.disconnect, hear)
        echo.enqueue()
        run_enqueued()
        assert heard == [(Backend, "READY"), (Backend, "RUNNING"), (Backend, "SUCCESSFUL")]

    @with_options(retries=2)
    def test_an_error_in_a_receiver_neither_fails_nor_repeats_the_work(self):
        def fail(**_):
            raise OutOfTea

        for receiver in (fail, partial(fail)):
            signals.task_finished.connect(receiver)
            with self.assertLogs(level="ERROR"), virtual_clock() as clock:
                results = [place.enqueue("ada"), count_orders.enqueue()]
                clock.advance(minutes=5)
            signals.task_finished.disconnect(receiver)
            for result in results:
                result.refresh()
                assert (result.status, result.attempts) == ("SUCCESSFUL", 1)
        assert Order.objects.count() == 2

    @override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo")
    def test_a_naive_run_after_is_in_djangos_zone_and_not_the_schedulers(self):
        result = echo.using(run_after=datetime(2130, 1, 1, 9)).enqueue()
        assert scheduler.get_run(result.id).scheduled_at == NEW_YEAR.replace(year=2130)

    def test_a_row_can_name_only_a_task(self):
        scheduler.enqueue(
            "django.tasks", scheduler.get_run(echo.enqueue().id).payload | {"task": "os.getpid"}
        )
        self.assertRaisesRegex(CronError, "os.getpid is not a Django task", run_enqueued)

    def test_bad_options_are_refused(self):
        with with_options(retry=1), self.assertRaisesRegex(ImproperlyConfigured, "did you mean 'retries'"):
            echo.enqueue()

    if django.VERSION >= (6, 1):

        def test_a_task_has_options_of_its_own(self):
            result = task(retries=1)(echo.func).using(priority=1).enqueue()
            assert result.task.retries == 1
            with virtual_clock() as clock:
                result = task(retries=1, takes_context=True)(succeed_at.func).enqueue(2)
                clock.advance(minutes=1)
            assert succeed_at.get_result(result.id).attempts == 2
            self.assertRaisesRegex(InvalidTask, "retries", task(retries=-1), echo.func)

        def test_a_task_has_a_rate(self):
            with virtual_clock() as clock:
                results = [tasks.sip.enqueue() for _ in range(3)]
                clock.advance(seconds=90)
            statuses = [tasks.sip.get_result(each.id).status for each in results]
            assert statuses == ["SUCCESSFUL", "SUCCESSFUL", "READY"]
            self.assertRaisesRegex(InvalidTask, "while Django starts", task(rate="1/s"), with_options)
