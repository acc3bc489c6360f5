"""Sets the course up in `.venv`, if that has not been done, and opens its first chapter.

    python lab.py

It works alike on Linux, macOS and Windows. Any arguments are passed on to JupyterLab.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
INSTALLED = ENVIRONMENT / "course-installed"  # an empty file, made when an install has finished
REQUIREMENTS = (ROOT / "pyproject.toml", ROOT / "constraints.txt")
OLDEST_PYTHON = (3, 11)
ADVICE_FOR_ROOT = """
JupyterLab does not start as root unless it is told to. If you used sudo, run this without it.
If root is the only user, as in a container, run one of these:

    make lab ARGS=--allow-root
    python lab.py --allow-root"""


def is_installed() -> bool:
    if not INSTALLED.exists():
        return False
    return all(file.stat().st_mtime <= INSTALLED.stat().st_mtime for file in REQUIREMENTS)


def install() -> None:
    # A Mac comes with an older Python, and an environment made from that would be of no use.
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"minductor needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    print(f"Installing the course into {ENVIRONMENT}. This takes a few minutes, once.", flush=True)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=sys.platform != "win32")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt"]
    if subprocess.run([*pip, "--editable", ".[course,triton]"], cwd=ROOT).returncode:
        sys.exit("The install failed, for the reason above. Run this again to carry on with it.")
    INSTALLED.touch()


def run_jupyterlab(arguments: list[str]) -> int:
    # It is given the whole clone. Given a notebook, it would show nothing above `notebooks/`.
    first_chapter = "--LabApp.default_url=/lab/tree/notebooks/00_tour.ipynb"
    lab = subprocess.Popen([PYTHON, "-m", "jupyterlab", ".", first_chapter, *arguments], cwd=ROOT)
    while True:
        try:
            return lab.wait()
        except KeyboardInterrupt:  # JupyterLab gets Ctrl-C too, and may ask before it stops
            continue


def main() -> int:
    if not is_installed():
        install()
    arguments = sys.argv[1:]
    status = run_jupyterlab(arguments)
    is_root = sys.platform != "win32" and os.geteuid() == 0
    if status != 0 and is_root and "--allow-root" not in arguments:
        print(ADVICE_FOR_ROOT, file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
