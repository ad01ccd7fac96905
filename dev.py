"""Set up a virtual environment with onelook in it, and run something there. Needs only Python.

python dev.py demo      the demo
python dev.py test      the tests; further arguments go to pytest
python dev.py litert    the LiteRT tests
python dev.py lint      ruff and mypy

The environment is .venv, or the folder that ONELOOK_VENV names. LiteRT's converter needs older
libraries than the rest, so it gets a second one beside that.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = Path(os.environ.get("ONELOOK_VENV", ROOT / ".venv")).absolute()
EXTRAS = {"demo": "", "test": "[dev]", "litert": "[litert,test]", "lint": "[dev]"}
TASKS = {
    "demo": [["onelook", "demo"]],
    "test": [["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]],
    "litert": [["pytest", "tests/export/test_litert.py"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]],
}


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(environment: Path, *arguments: str) -> None:
    if status := subprocess.call([python_in(environment), "-m", *arguments], cwd=ROOT):
        sys.exit(status)


def install(environment: Path, extras: str) -> None:
    stamp = environment / f"installed{extras}"
    wanted = (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    if not python_in(environment).exists():
        venv.create(environment, with_pip=True, symlinks=os.name != "nt")
    run(environment, "pip", "install", "--editable", f".{extras}")
    stamp.write_bytes(wanted)


def main(task: str = "", *arguments: str) -> None:
    if task not in TASKS:
        sys.exit(__doc__)
    environment = Path(f"{ENVIRONMENT}-litert") if task == "litert" else ENVIRONMENT
    install(environment, EXTRAS[task])
    for command in TASKS[task]:
        run(environment, *command, *arguments)
    if task == "demo":
        activate = python_in(environment).with_name("activate")
        print(f"\nFirst put onelook on your PATH: {'' if os.name == 'nt' else 'source '}{activate}")


if __name__ == "__main__":
    main(*sys.argv[1:])
