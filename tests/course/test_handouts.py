"""Nothing that the owner of a clone has done in it is handed out, and none of it is lost."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

import minductor
from minductor.__main__ import main
from minductor.course import files
from minductor.course.files import CLONE, course_files
from minductor.course.handouts import without_work

WORK = "a learner's work"
TOUR, STEP = Path("notebooks/00_tour.ipynb"), Path("notebooks/build_2_reductions.ipynb")
STRAYS = [
    "notebooks/Untitled.ipynb",
    "notebooks/00_tour-Copy1.ipynb",
    "notebooks/tour.ipynb",
    "notebooks/old/00_tour.ipynb",
    "examples/Untitled.ipynb",
    "book/Untitled.ipynb",
    "notebooks/my_compiler.py",
    "notebooks/trace.html",
]


def work_in(path):
    """Do what a learner does, as JupyterLab would save it."""
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        if "minductor" in cell.metadata or cell.id == "compiler-so-far":
            cell.source += f"\n# {WORK}"
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [new_output("stream", text=WORK)], 7
            cell.metadata.update(scrolled=True, execution={"shell.execute_reply": WORK})
    answer = next(cell for cell in notebook.cells if cell.id.endswith("-answer"))
    notebook.cells.remove(answer)
    pasted = new_code_cell(
        WORK, id="0b8e2f6c-51d3-4a7e-9c20-7f3a1e5d8b44", metadata=answer.metadata
    )
    notebook.cells[1:1] = [pasted, new_markdown_cell(WORK)]
    notebook.metadata.widgets = {"application/vnd.jupyter.widget-state+json": {"state": WORK}}
    notebook.metadata.kernelspec.name = WORK
    nbformat.write(notebook, path)


def contents(directory):
    return {p.relative_to(directory): p.read_bytes() for p in directory.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clone = tmp_path_factory.mktemp("solved")
    for folder in ("minductor", "notebooks", "examples", "exercises", "book"):
        shutil.copytree(
            CLONE / folder, clone / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(CLONE / name, clone)
    work_in(clone / TOUR)
    work_in(clone / STEP)
    for name in STRAYS:
        (clone / name).parent.mkdir(exist_ok=True)
        shutil.copy(clone / TOUR, clone / name)
    return clone


@pytest.mark.parametrize("command", ["course", pytest.param("grading", marks=pytest.mark.slow)])
def test_a_solved_clone_gives_the_same_files_as_a_fresh_one(command, clone, tmp_path):
    before = contents(clone / "notebooks")
    arguments = [sys.executable, "-m", "minductor", command, tmp_path / "from solved"]
    printed = subprocess.check_output(arguments, cwd=clone, text=True)
    main([command, str(tmp_path / "from fresh")])
    assert contents(tmp_path / "from solved") == contents(tmp_path / "from fresh")
    assert contents(clone / "notebooks") == before
    assert f"Left out 2 cells that had been added to {TOUR}." in printed
    assert f"Left out {Path(STRAYS[0])}, which is not a chapter." in printed


def test_a_fresh_clone_loses_nothing():
    advice = "run `python -m minductor.course.sources`, which names new cells"
    assert without_work(course_files()) == (course_files(), []), advice


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wheel", "sdist"])
def test_a_package_that_is_built_from_a_solved_clone_holds_no_work(kind, clone, tmp_path):
    before = contents(clone / "notebooks")
    if kind == "wheel":
        subprocess.check_call(
            [sys.executable, "-m", "pip", "wheel", "--no-deps", clone], cwd=tmp_path
        )
        zipfile.ZipFile(*tmp_path.glob("*.whl")).extractall(tmp_path / "built")
        (material,) = tmp_path.glob("built/minductor/course/material")
    else:
        build = f"from setuptools import build_meta as b; b.build_sdist({str(tmp_path)!r})"
        subprocess.check_call([sys.executable, "-c", build], cwd=clone)
        with tarfile.open(*tmp_path.glob("*.tar.gz")) as archive:
            archive.extractall(tmp_path / "built", filter="data")
        (material,) = tmp_path.glob("built/*")
    assert contents(material).items() >= course_files().items()
    built = contents(tmp_path / "built")
    assert [name for name, content in built.items() if f"# {WORK}".encode() in content] == []
    assert contents(clone / "notebooks") == before


def without_ids(text):
    notebook = nbformat.reads(text, as_version=4)
    notebook.nbformat_minor = 0
    for cell in notebook.cells:
        del cell["id"]
    return nbformat.writes(notebook)


@pytest.mark.parametrize(
    ("damage", "words"),
    [(lambda text: "<<<<<<< HEAD\n" + text, "cannot be read"), (without_ids, "has lost the ids")],
)
def test_a_chapter_that_cannot_be_made_blank_stops_the_command(
    damage, words, tmp_path, monkeypatch, capsys
):
    damaged = {TOUR: damage((CLONE / TOUR).read_text("utf-8")).encode()}
    monkeypatch.setattr("minductor.__main__.course_files", lambda: damaged)
    with pytest.raises(SystemExit):
        main(["course", str(tmp_path)])
    assert f"00_tour.ipynb {words}" in capsys.readouterr().err and contents(tmp_path) == {}


def test_the_copy_of_the_source_never_hides_the_installed_package(tmp_path):
    main(["course", str(tmp_path)])
    copy = tmp_path / "minductor"
    assert (copy / "ir/tensors.py").read_bytes() == (CLONE / "minductor/ir/tensors.py").read_bytes()
    assert (copy / "__init__.py.txt").read_bytes() == Path(minductor.__file__).read_bytes()
    script = """if True:
        import sys, minductor.course.files, minductor
        assert callable(minductor) and "" in sys.path
        print(minductor.__file__, minductor.course.files.__file__, sep="\\n")
    """
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert printed.splitlines() == [minductor.__file__, files.__file__]

    # With no site-packages, as in an environment that lacks minductor.
    bare = [sys.executable, "-S", "-c", "import minductor"]
    errors = subprocess.run(bare, cwd=tmp_path, capture_output=True, text=True).stderr
    assert "ModuleNotFoundError: minductor is not installed" in errors


def test_the_source_is_not_mixed_into_a_folder_of_the_same_name(tmp_path, capsys):
    (tmp_path / "minductor").mkdir()
    (tmp_path / "minductor" / "README.md").write_text(WORK)
    main(["course", str(tmp_path)])
    assert list(contents(tmp_path / "minductor")) == [Path("README.md")]
    assert "Left out the source" in capsys.readouterr().out and (tmp_path / TOUR).exists()


def test_with_the_compiler_alone_it_copies_the_notebooks_and_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "nbformat", None)
    main(["course", str(tmp_path)])
    assert "copied as they stand" in capsys.readouterr().out
    assert (tmp_path / TOUR).read_bytes() == (CLONE / TOUR).read_bytes()
