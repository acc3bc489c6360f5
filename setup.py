"""Puts the notebooks, examples and manual in the wheel. Other settings are in pyproject.toml."""

import shutil
import sys
import types
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist


def write_course(directory: Path) -> None:
    """Copy the course, without the work that the owner of this clone has done in it."""
    # A build has no PyTorch. This stands for the package, so that its `__init__.py` does not run.
    package = sys.modules["minductor"] = types.ModuleType("minductor")
    package.__path__ = [str(Path("minductor").resolve())]
    from minductor.course.files import HAS_SOLUTIONS, course_files, write_new
    from minductor.course.handouts import without_work

    files = course_files()
    if HAS_SOLUTIONS:  # otherwise this is an sdist, whose notebooks are blank already
        files, notes = without_work(files)
        for note in notes:
            print(note)
    write_new(directory, files)


class BuildWithCourse(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        material = Path(self.build_lib, "minductor", "course", "material")
        shutil.rmtree(material, ignore_errors=True)  # an earlier build's
        write_course(material)


class SdistWithCourse(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)  # MANIFEST.in leaves the notebooks out of these
        write_course(Path(base_dir))


setup(cmdclass={"build_py": BuildWithCourse, "sdist": SdistWithCourse})
