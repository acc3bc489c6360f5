"""`minductor course` copies the course out, and leaves alone whatever is there."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from minductor.__main__ import main
from minductor.course import files
from minductor.course.files import CLONE, examples_directory

TOUR = Path("notebooks", "00_tour.ipynb")


def contents(directory):
    return {p.relative_to(directory): p.read_bytes() for p in directory.rglob("*") if p.is_file()}


def test_it_copies_the_notebooks_and_examples_and_no_solutions(tmp_path):
    directory = tmp_path / "new" / "my course"
    command = [sys.executable, "-m", "minductor", "course", directory]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert f"jupyter lab '{directory}'" in printed
    copied = contents(directory)
    for path in [*CLONE.glob("notebooks/*.ipynb"), *CLONE.glob("examples/*.*")]:
        assert copied[path.relative_to(CLONE)] == path.read_bytes()
    assert {name.parts[0] for name in copied} == {"notebooks", "examples", "book", "minductor"}
    marked = [name.as_posix() for name, content in copied.items() if b"BEGIN SOLUTION" in content]
    # One describes that marker, and the others look for it.
    assert sorted(Path(name).name for name in marked) == [
        "blanks.py",
        "sources.py",
        "writing-exercises.md",
    ]


@pytest.mark.parametrize("command", ["course", "grading"])
def test_a_second_run_restores_what_is_missing_and_changes_nothing_else(command, tmp_path, capsys):
    main([command, str(tmp_path)])
    fresh = contents(tmp_path)
    deleted, *edited = fresh
    (tmp_path / deleted).unlink()
    for name in edited:
        (tmp_path / name).write_bytes(b"my work")
    main([command, str(tmp_path)])
    assert contents(tmp_path) == {deleted: fresh[deleted], **dict.fromkeys(edited, b"my work")}
    assert f"Left {len(edited)} as they were" in capsys.readouterr().out


def test_it_does_not_write_through_a_link(tmp_path):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / TOUR).symlink_to(tmp_path / "elsewhere")
    main(["course", str(tmp_path)])
    assert not (tmp_path / "elsewhere").exists()


def test_a_file_in_the_way_is_a_clear_error(tmp_path, capsys):
    (tmp_path / "taken").write_text("my work")
    with pytest.raises(SystemExit) as stopped:
        main(["course", str(tmp_path / "taken")])
    assert stopped.value.code == 1 and "cannot write to" in capsys.readouterr().err
    assert (tmp_path / "taken").read_text() == "my work"


def test_a_failed_write_leaves_no_half_of_a_file(tmp_path):
    with pytest.raises(TypeError):
        files.write_new(tmp_path, {TOUR: None})
    assert contents(tmp_path) == {}


def test_grading_says_what_to_install(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SystemExit):
        main(["grading", str(tmp_path)])
    assert "minductor[grading]" in capsys.readouterr().err


def test_the_learners_examples_are_preferred_if_they_are_all_there(tmp_path, monkeypatch):
    main(["course", str(tmp_path)])
    monkeypatch.chdir(tmp_path / "notebooks")
    assert examples_directory() == tmp_path / "examples"
    next(tmp_path.glob("examples/*.py")).unlink()
    assert examples_directory() == CLONE / "examples"


def test_the_learners_examples_are_whole_without_the_plain_pytorch_scripts(tmp_path, monkeypatch):
    main(["course", str(tmp_path)])
    monkeypatch.chdir(tmp_path / "notebooks")
    shutil.rmtree(tmp_path / "examples" / "plain_pytorch")
    assert examples_directory() == tmp_path / "examples"
