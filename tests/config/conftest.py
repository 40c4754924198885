import pytest

from ontick.config.crontab import CrontabProvider
from ontick.config.job_file import JobFileProvider


def _write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(0o644)
    return path


@pytest.fixture
def crontab(tmp_path):
    return lambda text, name="crontab", **options: CrontabProvider(_write(tmp_path / name, text), **options)


@pytest.fixture
def job_file(tmp_path):
    return lambda text, name="jobs.toml", **options: JobFileProvider(_write(tmp_path / name, text), **options)
