"""Set up a virtual environment with onelook in it, and run something there. Needs only Python.

python dev.py demo    the demo
python dev.py test    the tests; further arguments go to pytest
python dev.py lint    ruff and mypy

The environment is .venv, or the folder that ONELOOK_VENV names.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = Path(os.environ.get("ONELOOK_VENV", ROOT / ".venv")).absolute()
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {
    "demo": [["onelook", "demo"]],
    "test": [["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]],
}


def run(*arguments: str) -> None:
    if status := subprocess.call([PYTHON, "-m", *arguments], cwd=ROOT):
        sys.exit(status)


def install(extras: str) -> None:
    stamp, wanted = ENVIRONMENT / f"installed{extras}", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    run("pip", "install", "--editable", f".{extras}")
    stamp.write_bytes(wanted)


def main(task: str = "", *arguments: str) -> None:
    if task not in TASKS or sys.version_info < (3, 11):
        sys.exit(__doc__)
    install("" if task == "demo" else "[dev]")
    for command in TASKS[task]:
        run(*command, *arguments)
    if task == "demo":
        activate = PYTHON.with_name("activate")
        print(f"\nFirst put onelook on your PATH: {'' if os.name == 'nt' else 'source '}{activate}")


if __name__ == "__main__":
    main(*sys.argv[1:])
