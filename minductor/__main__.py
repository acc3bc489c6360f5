"""Runs the `minductor` command, which copies the course out of the installed package."""

import argparse
import importlib.util
import shlex
from collections.abc import Sequence
from pathlib import Path

from minductor.course.files import HAS_SOLUTIONS, course_files, source_files, write_new

COMMANDS = {
    "course": "copy the notebooks, examples, manual and source into DIR",
    "grading": "lay out an nbgrader course in DIR, with one assignment for each chapter",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="minductor", epilog="Neither command changes a file that is already there."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("directory", metavar="DIR", type=Path)
    return parser


def _handouts(parser: argparse.ArgumentParser) -> dict[Path, bytes]:
    """Read the course, without the work that the owner of a clone has done in it."""
    if not HAS_SOLUTIONS:  # a wheel, from which setup.py has taken that work already
        return course_files()
    if not importlib.util.find_spec("nbformat"):  # the compiler alone is installed
        print("The notebooks are copied as they stand. To leave answers out, install nbformat.")
        return course_files()
    from minductor.course.handouts import without_work

    try:
        files, notes = without_work(course_files())
    except ValueError as error:
        parser.exit(1, f"minductor: {error}\n")
    for note in notes:
        print(note)
    return files


def _source_for(directory: Path) -> dict[Path, bytes]:
    """Read the source, unless the name of its folder is taken, as by a clone in `directory`."""
    files, folder = source_files(), directory / "minductor"
    is_taken = folder.is_file() or any(folder.glob("*"))
    if is_taken and not any((directory / name).exists() for name in files):
        print(f"Left out the source, because {folder} is something else.")
        return {}
    return files


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    chosen = parser.parse_args(arguments)
    directory = chosen.directory.expanduser()

    if chosen.command == "course":
        files = _handouts(parser) | _source_for(directory)
        advice = f"Start with: jupyter lab {shlex.quote(str(directory))}"
        advice += "\nThe first chapter is notebooks/00_tour.ipynb."
        if not importlib.util.find_spec("jupyterlab"):
            advice += "\nIt needs the course extra: pip install 'minductor[course]'"
    elif importlib.util.find_spec("nbgrader"):
        from minductor.course.assignments import grading_files

        files = grading_files(_handouts(parser))
        solutions = "hold the solutions" if HAS_SOLUTIONS else "hold no solutions; a clone's do"
        advice = f"The notebooks in source/ {solutions}.\n"
        advice += "Next, in that directory: nbgrader generate_assignment 00_tour"
    else:
        parser.exit(1, "minductor: this needs nbgrader: pip install 'minductor[grading]'\n")

    try:
        kept = write_new(directory, files)
    except OSError as error:
        parser.exit(1, f"minductor: cannot write to {directory}: {error}\n")
    print(f"Wrote {len(files) - len(kept)} files to {directory}.")
    if kept:
        print(
            f"Left {len(kept)} as they were. For a fresh copy of one, rename it and run this again."
        )
    print(advice)


if __name__ == "__main__":
    main()
