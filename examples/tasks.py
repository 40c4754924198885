"""The function that jobs.toml runs."""

import shutil


def report_free_space(path):
    print(f"{shutil.disk_usage(path).free / 1e9:.1f} GB free")
