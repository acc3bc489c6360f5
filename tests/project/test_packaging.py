"""Installing into a clean environment, which downloads packages."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]

NO_IMPORT = """
import sys, torch
f = lambda x: x.softmax(-1) * 2
x = torch.randn(300, 700)
torch.testing.assert_close(torch.compile(f, backend="minductor")(x), f(x))
print(sys.modules["minductor"].__file__)
"""


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install(source, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True)

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", ".", ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "clean")
    python = tmp_path / "clean" / "bin" / "python"
    run(python, "-m", "pip", "install", f"torch=={torch.__version__.split('+')[0]}", requirement)
    assert run(python, "-c", NO_IMPORT).stdout.startswith(str(tmp_path))


CHECKS_AN_ANSWER = """
import minductor
from minductor.course.exercises import check
from minductor.course.files import examples_directory
print(minductor.__file__, examples_directory(), sep="\\n")
print(check("tour/fewer_bytes", lambda x, weight, bias: x.mean(0) @ weight + bias))
"""


@pytest.mark.slow
def test_the_course_comes_out_of_a_wheel_that_was_built_from_the_sdist(tmp_path):
    def run(*command, cwd=tmp_path):
        return subprocess.run(
            command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def files_in(root, *patterns):
        paths = (path for pattern in patterns for path in root.glob(pattern))
        wanted = [path for path in paths if path.is_file() and path.suffix != ".pyc"]
        return {path.relative_to(root).as_posix(): path.read_bytes() for path in wanted}

    clone = tmp_path / "clone"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    run(
        sys.executable,
        "-c",
        "from setuptools import build_meta as b; b.build_sdist('..')",
        cwd=clone,
    )
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", *tmp_path.glob("*.tar.gz"))
    (wheel,) = tmp_path.glob("*.whl")
    package = files_in(clone, "minductor/**/*")
    material = files_in(
        clone, "notebooks/**/*", "examples/**/*", "book/*.md", "book/*.png", "book/*.svg"
    )
    shutil.rmtree(clone)
    with zipfile.ZipFile(wheel) as archive:
        assert any(name.endswith(".js") for name in package)
        assert set(package) <= set(archive.namelist())
        marked = [name for name in archive.namelist() if b"BEGIN SOLUTION" in archive.read(name)]
    # One describes that marker, and the others look for it.
    assert sorted(Path(name).name for name in marked) == [
        "blanks.py",
        "sources.py",
        "writing-exercises.md",
    ]

    # It borrows this environment's other packages, but not its editable minductor.
    run(sys.executable, "-m", "venv", "--without-pip", "clean")
    python, minductor = (tmp_path / "clean" / "bin" / name for name in ("python", "minductor"))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    (packages,) = tmp_path.glob("clean/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    run(minductor, "course", "mine")
    source = files_in(tmp_path / "mine", "minductor/**/*")
    assert files_in(tmp_path / "mine", "**/*") == material | source
    assert set(source) == set(package) - {"minductor/py.typed"} | {"minductor/__init__.py.txt"}
    module, examples, verdict = run(
        python, "-c", CHECKS_AN_ANSWER, cwd=tmp_path / "mine"
    ).splitlines()
    assert Path(module).is_relative_to(packages) and Path(examples).is_relative_to(packages)
    assert verdict.startswith("Passed.")

    assert "hold no solutions" in run(minductor, "grading", "class")
    assignments = files_in(tmp_path / "class", "source/*/*.ipynb")
    assert len(assignments) == sum(name.endswith(".ipynb") for name in material)
    assert b"grade_id" in assignments["source/00_tour/00_tour.ipynb"]
    assert not any(b"SOLUTION" in text for text in assignments.values())
