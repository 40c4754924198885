"""Crontabs mean what crontab(5) says."""

from datetime import UTC, datetime

import pytest

from ontick import CronError, JobConfig
from ontick.config.job_config import checked_timing
from tests.config.support import output_of, posix


@pytest.mark.parametrize(
    ("line", "schedule", "command"),
    [
        ("5 0 * * * $HOME/job >> out 2>&1", "5 0 * * *", "$HOME/job >> out 2>&1"),
        ("  09,39\t*  * * *\techo  a # b", "09,39\t*  * * *", "echo  a # b"),
        ("*/5 * * * * * echo a", "*/5 * * * * *", "echo a"),
        ("*/5 * * * * * * echo a", "*/5 * * * * *", "echo a"),
        ("0 12 * * * *\t* echo *", "0 12 * * * *", "echo *"),
        ("0 0 9 * * 1 * echo a", "0 0 9 * * 1", "echo a"),
        ("0 30 9 * * * echo a", "0 30 9 * * *", "echo a"),
        ("0 0 9 * * ? echo a", "0 0 9 * * ?", "echo a"),
        ("0 0 9 * * MON-fri echo a", "0 0 9 * * MON-fri", "echo a"),
        ("0 0 9 * * fri#2 echo a", "0 0 9 * * fri#2", "echo a"),
        ("0 0 9 * * Wednesday echo a", "0 0 9 * * Wednesday", "echo a"),
        ("0 9 * * * 7z a b.7z b", "0 9 * * *", "7z a b.7z b"),
        ("0 9 * * * monit", "0 9 * * *", "monit"),
        ("0 9 * * * A=b echo a", "0 9 * * *", "A=b echo a"),
        ("@daily echo a", "@daily", "echo a"),
        ("@every 1h 30m echo a", "@every 1h 30m", "echo a"),
    ],
)
def test_a_line_is_a_schedule_and_a_command(crontab, line, schedule, command):
    (config,) = crontab(line).get_configs()
    assert (config.cron_time, config.on_tick["command"]) == (schedule, command)
    assert config.wait_for_completion


@pytest.mark.parametrize(
    ("schedule", "dates"),
    [("0 0 13 * 5", [8, 13, 15]), ("0 0 */2 * 5", [15, 29, 5]), ("0 0 1-31 * 5", [3, 4, 5])],
)
def test_the_day_rule_is_vixie_crons(crontab, schedule, dates):
    (config,) = crontab(f"{schedule} echo").get_configs()
    runs = checked_timing(config, "UTC").cron_time.iter_from(datetime(2027, 1, 2, tzinfo=UTC))
    assert [next(runs).day for _ in dates] == dates


@posix
@pytest.mark.parametrize(
    ("text", "output"),
    [
        (r"@daily echo 100\%", ["100%"]),
        (r"@daily cat%one%%two \% \x", ["one", "", r"two % \x"]),
        ("@daily wc -l | tr -d ' '%one%two%", ["2"]),
        (r"@daily echo \\%ignored", ["\\"]),
        ('A = b c \n@daily echo "<$A>"\nA=later', ["<b c>"]),
        ("A=' b '\n'B'=\"\"\nC=$A\n@daily echo \"<$A><$B><$C>\"", ["< b ><><$A>"]),
        ("SHELL=/bin/bash\n@daily echo $0 {1..2}", ["/bin/bash 1 2"]),
        ("HOME=/\n@daily pwd", ["/"]),
    ],
)
def test_what_a_command_is_given(crontab, text, output):
    (config,) = crontab(text, dialect="cron").get_configs()
    assert output_of(config) == output


def test_cron_tz_holds_for_the_lines_below_it(crontab):
    provider = crontab("@daily a\nCRON_TZ=asia/tokyo\n@daily b\nCRON_TZ=\n@daily c\n", dialect="cron")
    assert [config.time_zone for config in provider.get_configs()] == [None, "Asia/Tokyo", None]


def test_names_are_readable_and_do_not_depend_on_other_lines(crontab):
    line = "0 3 * * * test -x /usr/bin/backup && /usr/bin/backup --password=hunter2\n"
    (alone,) = crontab(line).get_configs()
    text = f"A=b\n# name: tidy\n# Daily.\n@daily echo\n{line.replace('3', '4')}{line}{line}"
    names = [config.name for config in crontab(text).get_configs()]
    assert alone.name.startswith("backup-")
    assert (names[0], *names[2:]) == ("tidy", alone.name, f"{alone.name}-2")


def test_a_name_shows_no_argument(crontab):
    (config,) = crontab("@daily test -e a && login 'b && hunter2 c'").get_configs()
    assert config.name.startswith("login-")


def test_a_comment_gives_the_next_job_its_options(crontab):
    first, second = crontab(
        "CRON_TZ=Asia/Tokyo\n"
        "# ontick: retries=2 timeLimit=1h queue=7  # a remark\n"
        "# Some words.\n"
        "#ontick: name='a b' wait_for_completion=False on_crash=rerun utc_offset=60\n\n"
        "@daily echo a\n"
        "@daily echo b\n"
    ).get_configs()
    assert first == JobConfig(
        "@daily",
        first.on_tick,
        name="a b",
        days=first.days,
        retries=2,
        time_limit="1h",
        queue="7",
        wait_for_completion=False,
        on_crash="rerun",
        utc_offset=60,
    )
    assert (second.retries, second.on_crash, second.time_zone) == (None, "skip", "Asia/Tokyo")


def test_options_are_commented_out_with_their_job(crontab):
    text = "# ontick: retries=1\n# 0 3 * * * a\n\n@daily b\n# ontick: retries=2\n#@daily old\n@daily c"
    assert [config.retries for config in crontab(text).get_configs()] == [None, 2]


def test_cronies_extensions(crontab):
    text = "RANDOM_DELAY=45\n" + "".join(f"10~12,50 ~ * * * -n echo {n}\n" for n in range(50))
    configs = crontab(text).get_configs()
    assert {config.cron_time.split()[0] for config in configs} == {"10,50", "11,50", "12,50"}
    assert len({config.cron_time.split()[1] for config in configs}) > 12
    assert (configs[0].jitter, configs[0].on_tick["command"]) == ("45m", "echo 0")
    assert crontab(text).get_configs() == configs


@posix
@pytest.mark.parametrize(
    ("command", "hint"),
    [
        (
            "deployer /opt/no-task.sh",
            "'deployer' is not to be found on this host; if it is a user, give --user-column",
        ),
        ("/opt/no-task.sh -phunter2", "'/opt/no-task.sh' is not to be found on this host"),
    ],
)
def test_a_program_that_is_not_there_draws_a_hint(crontab, command, hint):
    (remark,) = crontab(f"0 3 * * * {command}").check().remarks
    assert (remark.message, remark.is_error) == (f"the program {hint}", False)


@posix
@pytest.mark.parametrize(
    "command", ["sh job", "/bin/sh;", "cd /", "./job", "A=b job", "$HOME/job", "[ -x a ]"]
)
def test_a_program_that_may_be_there_draws_none(crontab, command):
    assert crontab(f"0 3 * * * {command}").check().remarks == []


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", " \t\n\n\t").encode(),
        lambda text: f"# café\n{text}".encode("latin-1"),
        lambda text: text.rstrip().encode(),
    ],
)
def test_a_file_as_people_save_it(crontab, save):
    text = "A=b\n0 3 * * * echo $A\n@reboot echo b\n"
    clean = crontab(text).get_configs()
    assert len(clean) == 2
    assert crontab(save(text)).get_configs() == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0 9 * * mon-fry echo", "invalid weekday field 'mon-fry'"),
        ("0 9 * * echo a", "invalid weekday field"),
        ("0 0 9 * * * 2030 echo", "too many fields"),
        ("0 0 9 * * * 30 echo", "too many fields"),
        ("0 0 9 * * * */2 echo", "too many fields"),
        ("0 0 9 * * * * * echo", "too many fields"),
        ("0 9 * * mon - fri echo", "too many fields"),
        ("0 12 * * * * echo", r"write '0 12 \* \* \*' if it is a year, or '0 12 \* \* \* \* \*' if"),
        ("*/5 9-17 * * * * echo", "a year to supercronic"),
        ("0 12 * * * */2 echo", "a year to supercronic"),
        ("0 12 * * mon * echo", r"write '0 12 \* \* mon' if it is a year$"),
        ("0 0 * * * 2030 echo", "invalid weekday field '2030'"),
        ("0 0 30 2 * echo", "would never run"),
        ("* * * * *", "no command"),
        ("* * * * * *", "no command"),
        ("@daily # echo", "no command"),
        ("@dayly echo", "did you mean '@daily'"),
        ("echo a", "five time fields and a command"),
        ("export A=b", "no 'export'"),
        ("A='b", "must end with one"),
        ("CRON_TZ=Paris", "did you mean 'Europe/Paris'"),
        ("cron_tz=UTC", "write CRON_TZ"),
        ("@daily echo \\", "next line"),
        ("\x1b[32m0 3 * * * echo", "colour code"),
        ("@daily -q echo", "the flag -q"),
        ("-0 3 * * * echo", "a leading - is for a system crontab"),
        ("RANDOM_DELAY=10m", "RANDOM_DELAY must be a number of minutes"),
        ("RANDOM_DELAY=1441", "from 0 to 1440"),
        ("30~10 * * * * echo", "random range 30~10 must go upwards"),
        ("0 0~24 * * * echo", "within 0-23"),
        ("0~59/10 * * * * echo", "two numbers with a ~ between them and no step"),
        ("0 0 * * mon~fri echo", "two numbers with a ~"),
        ("# ontick: retries 2", "written key=value"),
        ("# ontick: retrys=2", "did you mean 'retries'"),
        ("# ontick: retries=-1", "retries must be a whole number"),
        ("# ontick: time_limit=5", "time_limit must be"),
        ("# ontick: retries=1 retries=2", "given twice"),
        ("# ontick: name='a", "no closing quotation"),
        ("# ontick: on_tick=other", "takes no on_tick"),
        ("# ontick: end_at=2030-01-01\n@reboot echo", "@reboot job takes no end_at"),
        ("""# ontick: error_handler='{"function": "os:nothing"}'\n@daily echo""", "cannot be imported"),
        ("0 9 * * * on US workdays pay", "takes no clauses"),
        ("0 9 * * * until 2027-06-30 pay", "takes no clauses"),
        ("0 9 * * * except * * 25 12 * pay", "takes no clauses"),
        ("0 9 * * * and @weekly pay", "takes no clauses"),
        ("@every 2 weeks from 2027-01-05T09:00 pay", "takes no clauses"),
        ("DTSTART:20270105T090000 RRULE:FREQ=DAILY pay", "takes no clauses"),
        ("@daily rm\xa0file", "no-break space"),
        ("# name: a\n@daily b\n# name: a\n@daily c", "already a job named 'a' on line 2"),
        ("@daily echo".encode("utf-16"), "not UTF-8"),
    ],
)
def test_errors_name_their_cause(crontab, text, cause):
    with pytest.raises(CronError, match=cause):
        crontab(text).get_configs()


def test_every_error_is_found_at_once_and_shows_no_command(crontab):
    errors = crontab("61 25 * * * login hunter2\n@daily echo\n\n* * 32 * * login hunter2\n").read().errors
    assert [(error.line, error.span) for error in errors] == [(1, (0, 2)), (1, (3, 5)), (4, (4, 6))]
    assert "hunter2" not in repr(errors)


@pytest.mark.parametrize("fields", ["* *", "* * *", "61 * * *", "0 9:30 *", "1, 2 3", "0 0 30 2", "@every"])
@pytest.mark.parametrize(
    "command", ["PGPASSWORD=hunter2 psql a b", "mysql -phunter2 a b", "login 9hunter2 a b", "-phunter2 a b"]
)
def test_a_schedule_with_too_few_fields_shows_no_argument_or_variable(crontab, fields, command):
    errors = crontab(f"{fields} {command}").read().errors
    assert errors
    assert "hunter2" not in repr(errors)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("*/5 * * * * * echo", "supercronic reads minutes"),
        ("MAILTO=ops@example.com", "MAILTO is not acted on"),
        ("PATH=$PATH:/opt/bin", "expands neither"),
        ("A=b # note", "part of A"),
        ("TZ=Asia/Tokyo", "set by CRON_TZ"),
        ("# ontick: dialect=cron\n@daily echo $(date +%F)", r"write \%"),
        (
            "0 0 13 * 5 echo",
            "either the date or the weekday matches; to demand both, put '# ontick: days=both'",
        ),
        ("0 9 */2 * 1 echo", "both the date and the weekday must match"),
        ("HOME=/", "commands start in HOME"),
        ("@daily echo\nA=b", "A is for the lines below"),
        ("@daily -n echo", "-n changes nothing"),
        ("# ontick: retries=2", "none follows"),
        ("# name: backup\nA=b\n@daily echo", "for a job right below it"),
        ("# name: backup\n\n@daily echo", "for a job right below it"),
    ],
)
def test_hints(crontab, text, hint):
    (remark,) = crontab(text).check().remarks
    assert not remark.is_error
    assert hint in remark.message


@posix
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("crontab", "17 * * * * root cd / && run-parts /etc/cron.hourly"),
        ("crontab", "@reboot www-data ./job"),
        ("crontab", "@daily no-such-user if [ -x /opt/job ]; then /opt/job; fi"),
        ("crontab", "@daily no-such-user /bin/sh job"),
        ("crontab", "@daily no-such-user sh job"),
        ("crontab", "@daily daemon job"),
    ],
)
def test_a_user_column_is_refused_by_name(crontab, name, line):
    with pytest.raises(CronError, match="looks like a user column"):
        crontab(line, name).get_configs()
    assert len(crontab(line, name, user_column=False).get_configs()) == 1


@posix
@pytest.mark.parametrize(
    "command", ["env sh job", "exec /bin/sh job", "not-installed --flag", "echo root", "until up; do :; done"]
)
def test_a_command_is_not_taken_for_a_user(crontab, command):
    assert crontab(f"@daily {command}").get_configs()[0].on_tick["command"] == command
