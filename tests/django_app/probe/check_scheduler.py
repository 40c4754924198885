"""Run inside the project, by Django's runner and by pytest-django."""

import io
import json
import re
from datetime import UTC, datetime, timedelta
from time import monotonic, sleep
from unittest import mock
from urllib.parse import urljoin

from asgiref.sync import sync_to_async
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.db import connection, transaction
from django.test import Client, SimpleTestCase, TestCase, TransactionTestCase
from django.urls import reverse
from shop.models import Order

from ontick import CronError, JobConfig
from ontick.django import ManagementCommand, scheduler
from ontick.django.testing import run_enqueued, virtual_clock
from probe import jobs

WEEKLY = JobConfig(name="weekly", cron_time="0 8 * * mon", task="place")


class Shared:
    def leave_traces(self):
        assert (scheduler.count_jobs(), scheduler.in_progress(), scheduler.history()) == (0, [], [])
        assert scheduler.problems() == []
        scheduler.register(WEEKLY)
        scheduler.pause("delete_old_orders")
        scheduler.enqueue(jobs.place)
        scheduler.enqueue(jobs.place, at="1h")
        assert len(run_enqueued()) == 1

    def test_nothing_leaks_from_the_other_test(self):
        self.leave_traces()

    def test_nothing_leaks_to_the_other_test(self):
        self.leave_traces()

    def test_an_isolated_tick_shares_the_tests_database(self):
        scheduler.enqueue(jobs.place, isolate=True)
        scheduler.enqueue(jobs.count_orders, at="1s", isolate=True)
        with virtual_clock() as clock:
            clock.advance("2s")
        assert (Order.objects.count(), scheduler.history()[0].result) == (1, 1)

    def test_a_rollback_undoes_every_kind_of_change(self):
        with transaction.atomic():
            scheduler.register(WEEKLY)
            scheduler.trigger("weekly")
            scheduler.enqueue_many(jobs.place, [{}, {}])
            scheduler.enqueue(jobs.place, connection=connection)
            assert len(scheduler.in_progress()) == 4
            transaction.set_rollback(True)
        assert (scheduler.get("weekly"), scheduler.in_progress()) == (None, [])

    def test_a_refusal_leaves_the_transaction_usable(self):
        with transaction.atomic():
            with self.assertRaisesRegex(CronError, "no process has a task named 'plaice'"):
                scheduler.register(JobConfig(name="typo", cron_time="@daily", task="plaice"))
            Order.objects.create()
        assert Order.objects.count() == 1

    def test_what_a_run_enqueues_is_run_too(self):
        scheduler.enqueue(jobs.place_later)
        assert [(run.job, run.result) for run in run_enqueued()] == [
            ("place_later", None),
            ("place", "ada@example.com"),
        ]
        assert run_enqueued() == []

    def test_a_coroutine_sees_the_tests_rows(self):
        Order.objects.create()
        scheduler.enqueue(jobs.count_orders)
        assert [run.result for run in run_enqueued()] == [1]

    async def test_an_async_test_can_enqueue(self):
        await scheduler.aenqueue(jobs.place)
        await sync_to_async(run_enqueued)()
        assert await Order.objects.acount() == 1


class InATransaction(Shared, TestCase):
    def test_no_schedule_fires_in_run_enqueued(self):
        with virtual_clock(datetime.now(UTC) - timedelta(days=30)):
            scheduler.register(WEEKLY)
        assert run_enqueued() == []

    def test_schedules_follow_the_projects_time_zone(self):
        with virtual_clock("2030-01-07T00:00Z") as clock:
            scheduler.register(WEEKLY)
            clock.advance(days=6)
        assert [run.outcome for run in scheduler.history("delete_old_orders")] == ["succeeded"] * 6
        assert [run.scheduled_at for run in scheduler.history("weekly")] == [
            datetime(2030, 1, 7, 7, tzinfo=UTC)
        ]

    def test_run_enqueued_leaves_none_waiting(self):
        scheduler.enqueue_many(jobs.place, [{}] * 70)
        scheduler.enqueue_many(jobs.place, [{}] * 3, lock="till")
        assert len(run_enqueued()) == Order.objects.count() == 73

    def test_a_failure_is_raised_and_then_retried(self):
        run = scheduler.enqueue(jobs.fail)
        with self.assertRaises(LookupError), virtual_clock() as clock:
            clock.advance(minutes=5)
        assert [each.outcome for each in scheduler.attempts(run.id)] == ["failed", "failed"]

    def test_run_enqueued_raises_a_failure_that_has_retries_left(self):
        scheduler.enqueue(jobs.fail)
        self.assertRaises(LookupError, run_enqueued)

    def test_run_enqueued_does_not_raise_what_has_a_handler_or_is_postponed(self):
        scheduler.enqueue(jobs.fail_quietly)
        scheduler.enqueue(jobs.postpone)
        assert [run.outcome for run in run_enqueued()] == ["failed", "postponed"]

    def test_the_real_clock_is_refused(self):
        with self.assertRaisesRegex(CronError, "inside atomic.*run_enqueued"):
            scheduler.start()

    def test_a_command_is_a_tick(self):
        scheduler.trigger("greet")
        assert [(run.outcome, run.output) for run in run_enqueued()] == [("succeeded", "Hello, ada\n")]

    def test_a_command_fails_by_its_exit_code(self):
        run = scheduler.trigger("greet-badly")
        with self.assertRaises(SystemExit):
            run_enqueued()
        assert str(scheduler.get_run(run.id).error) == "SystemExit: 3"

    def test_an_unknown_command_is_refused(self):
        with self.assertRaisesRegex(CronError, "did you mean 'clearsessions'"):
            ManagementCommand("clear_sessions")

    def test_call_command_acts_on_the_test_database(self):
        scheduler.register(WEEKLY)
        call_command("ontick", "jobs", "list", "--json", stdout=(printed := io.StringIO()))
        assert "weekly" in [job["name"] for job in json.loads(printed.getvalue())]


class Committing(Shared, TransactionTestCase):
    def test_the_real_clock_needs_a_database_that_threads_can_share(self):
        run = scheduler.enqueue(jobs.place)
        if connection.vendor == "sqlite" and connection.is_in_memory_db():
            with self.assertRaisesRegex(CronError, "in memory"):
                scheduler.start()
            return
        with scheduler:
            deadline = monotonic() + 20
            while not scheduler.get_run(run.id).is_final and monotonic() < deadline:
                sleep(0.02)
        assert Order.objects.count() == 1


class WithNoDatabase(SimpleTestCase):
    def test_the_store_is_forbidden(self):
        with self.assertRaisesRegex((AssertionError, RuntimeError), "not allowed"):
            scheduler.pause("delete_old_orders")


class Dashboard(TestCase):
    def sign_in(self, *permissions):
        user = User.objects.create_user("ada")
        user.user_permissions.set(
            Permission.objects.filter(content_type__app_label="ontick", codename__in=permissions)
        )
        self.client = Client(enforce_csrf_checks=True)
        self.client.force_login(user)
        scheduler.register(WEEKLY)

    def test_a_stranger_is_sent_to_log_in(self):
        self.assertRedirects(self.client.get("/ontick/"), "/admin/login/?next=/ontick/")
        with self.settings(LOGIN_URL="/enter/"):
            assert self.client.get("/ontick/jobs").url == "/enter/?next=/ontick/jobs"

    def test_a_user_needs_a_permission(self):
        self.sign_in()
        assert self.client.get("/ontick/").status_code == 403

    def test_a_viewer_may_only_look(self):
        self.sign_in("view_job")
        self.assertContains(self.client.get("/ontick/"), "weekly")
        self.assertContains(
            self.client.post("/ontick/", HTTP_SEC_FETCH_SITE="same-origin"), "read-only", status_code=403
        )

    def test_its_files_are_served_under_its_prefix(self):
        self.sign_in("view_job")
        page = self.client.get(address := reverse("ontick:dashboard")).content.decode()
        response = self.client.get(urljoin(address, re.search(r'href="([^"]*\.css[^"]*)"', page)[1]))
        assert response["Content-Type"].startswith("text/css")
        assert len(response.content) == int(response["Content-Length"]) > 0

    def test_an_operator_may_act(self):
        self.sign_in("change_job")
        response = self.client.post(
            "/ontick/pause",
            "name=weekly",
            "application/x-www-form-urlencoded",
            HTTP_ORIGIN="http://testserver",
        )
        self.assertContains(self.client.get(urljoin("/ontick/pause", response["Location"])), "weekly")
        assert [job.name for job in scheduler.find_jobs(state="paused")] == ["weekly"]

    def test_another_site_may_change_nothing(self):
        self.sign_in("change_job")
        self.assertContains(
            self.client.post("/ontick/", HTTP_SEC_FETCH_SITE="cross-site"), "own pages", status_code=403
        )

    async def test_it_is_served_under_asgi(self):
        await sync_to_async(self.sign_in)("view_job")
        self.async_client.cookies = self.client.cookies
        self.assertContains(await self.async_client.get("/ontick/"), "weekly")

    def test_a_bug_is_reported_by_django(self):
        self.sign_in("view_job")
        with mock.patch.object(scheduler, "find_jobs", side_effect=KeyError), self.assertRaises(KeyError):
            self.client.get("/ontick/")
