"""A small file that would cost a great deal to read is refused, with the limit that it is past."""

import pytest

from ontick import CronError
from ontick.config import listing
from ontick.config.crontab import CrontabProvider

DEEP = ".".join(["a"] * 17)


@pytest.mark.parametrize(
    "text",
    [
        ".".join(["a"] * 15_000) + " = 1",
        f"[{DEEP}]",
        f"[[ {DEEP} ]]",
        f"b = [{{ c = '''#''', {DEEP} = 1 }}]",
        " . ".join(['"a\\"."', "'#'"] * 9) + " = 1",
    ],
    ids=range(5),
)
def test_a_dotted_key_is_limited(job_file, text):
    with pytest.raises(CronError, match="toml:2: a dotted key may have at most 16 parts"):
        job_file(f"# it's\n{text}").get_configs()


@pytest.mark.parametrize("value", [f"'{DEEP}'", f'"\\"{DEEP}"', f'"""\n""{DEEP} = 1""""', f"1  # {DEEP}"])
def test_dots_in_strings_and_comments_are_not(job_file, value):
    assert job_file(f"[[jobs]]\ncron_time = '@daily'\ntask = 'a'\npayload.b = {value}\n").get_configs()


def test_defaults_count_once_for_each_job(job_file):
    with pytest.raises(CronError, match="counted once for each job, they are over 64 MB"):
        job_file(f"defaults.context = '{'a' * 100_000}'\n" + "[[jobs]]\n" * 1000).get_configs()


def test_a_sql_file_counts_once_for_each_job(job_file, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "LARGEST", 1000)
    (tmp_path / "a.sql").write_text("SELECT 1;" * 100)
    with pytest.raises(CronError, match=r"toml:4: .*with sql_file 'a.sql', the files read"):
        job_file("[[jobs]]\non_tick.sql_file = 'a.sql'\n" * 2).get_configs()


@pytest.mark.parametrize(
    "text",
    [f"retries = 0x{'f' * 5000}", f"{'_' * 60}a = 1\n{'_' * 60}b = 1", f"{'a' * 100_000} = 1"],
    ids=range(3),
)
def test_a_huge_key_or_number_gets_a_short_error(job_file, text):
    errors = job_file(f"[[jobs]]\ncron_time = '@daily'\ntask = 'a'\n{text}").read().errors
    assert errors
    assert all(len(error.message) <= 1000 for error in errors)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"@daily echo {'a' * 140_000}", "crontab:1: the line is longer than 131,072 characters"),
        (
            "".join(f"A{n}=b\n" for n in range(1001)),
            "crontab:1001: a crontab may set at most 1,000 variables",
        ),
        (f"A={'b' * 100_000}\n" + "@daily echo\n" * 1000, "the variables are larger than 64 MB"),
    ],
    ids=range(3),
)
def test_a_crontab_is_limited(crontab, text, cause):
    with pytest.raises(CronError, match=cause):
        crontab(text).get_configs()


def test_reading_stops_at_200_errors(crontab, job_file, tmp_path):
    keys = "".join(f"key{n} = 1\n" for n in range(1000))
    bad = "61 * * * * root echo\n" * 150
    crontab(bad, "cron.d/a"), crontab(bad, "cron.d/b")
    for provider in (crontab(bad * 9), job_file(f"[[jobs]]\n{keys}"), CrontabProvider(tmp_path / "cron.d")):
        found = provider.check()
        assert len(found.errors) == 200
        assert found.remarks[0].message == "reading stopped at 200 errors"
