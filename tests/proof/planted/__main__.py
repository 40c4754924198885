"""How good the random tests are: `python -m tests.proof.planted [WORDS]` plants faults, and counts the finds.

Each fault in faults.toml is planted in a copy of the source, on which the fixed seeds are then played. The
scripts in found/ are left out, as they were made from known faults. Given words, it plants only the faults
whose names have them.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import ontick

FAULTS = Path(__file__).with_name("faults.toml")
PATIENCE = 900  # seconds. A fault that makes the tests hang is caught too.


def main(wanted):
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(Path(ontick.__file__).parent, Path(folder, "ontick"))
        for file, faults in tomllib.loads(FAULTS.read_text(encoding="utf-8")).items():
            for name, (sound, faulty) in faults.items():
                if not wanted or any(words in name for words in wanted):
                    outcomes.append(plant(copy, copy / file, sound, faulty))
                    print(f"{name}: {outcomes[-1]}", flush=True)
    caught = sum(outcome.startswith("caught") for outcome in outcomes)
    print(f"{caught} of {caught + outcomes.count('missed')} were caught")


def plant(package, file, sound, faulty):
    source = file.read_text(encoding="utf-8")
    if source.count(sound) != 1:
        return "no longer fits the source"
    file.write_text(source.replace(sound, faulty), encoding="utf-8")
    shutil.rmtree(file.with_name("__pycache__"), ignore_errors=True)
    try:
        return play_on(package)
    finally:
        file.write_text(source, encoding="utf-8")
        shutil.rmtree(file.with_name("__pycache__"), ignore_errors=True)


def play_on(package):
    command = [sys.executable, "-m", "tests.proof", "--fixed"]
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    try:
        ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        return "caught, as the tests hung"
    if ended.returncode == 0:
        return "missed"
    if not ended.stdout:
        raise RuntimeError(f"the tests could not be played:\n{ended.stderr}")
    return f"caught by {ended.stdout.splitlines()[0]}"


if __name__ == "__main__":
    main(sys.argv[1:])
