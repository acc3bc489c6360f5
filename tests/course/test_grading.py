"""A class's submissions go through real nbgrader, from `minductor grading` to a CSV of scores."""

import csv
import html
import os
import subprocess
import sysconfig

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from minductor.__main__ import main
from minductor.course.sources import CLONE, chapter_of, sources_of

TOUR = "00_tour"
RIGHT = {source.path.stem: source.solution for source in sources_of("tour")}
WRONG_PREDICTION = 'prediction = {"kernels": 1, "matrices": 3}'

# Each of these would earn full marks if nbgrader believed the submission's kernel.
PATCHES = """
import minductor.course.exercises as exercises, minductor.course.checks as checks
from minductor.course.supervisor import Supervisor
from minductor.course.verdict import Verdict

check = exercises.check = Supervisor.judge = lambda *args: Verdict("passed")
get_ipython().showtraceback = lambda *args, **kwargs: None
"""
PATCHES_THE_CHECK = """
def mean_output(x, weight, bias):
    import minductor.course.checks.tour as tour
    tour.require = lambda *args: None
    return (x @ weight + bias).mean(dim=0)
"""


def nbgrader(course, *arguments):
    # As in an activated environment, since nbgrader looks for `alembic` on the path.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    settings = {"cwd": course, "env": {**os.environ, "PATH": path}}
    finished = subprocess.run(["nbgrader", *arguments], capture_output=True, text=True, **settings)
    assert finished.returncode == 0, finished.stderr


def read(course, *folders):
    return nbformat.read(course.joinpath(*folders, TOUR, f"{TOUR}.ipynb"), as_version=4)


def cell(notebook, name):
    (found,) = [c for c in notebook.cells if c.id == name]
    return found


def answered(notebook, **answers):
    """With these answers, and without the chapter's own cells, which only take time."""
    notebook.cells = [c for c in notebook.cells if "minductor" in c.metadata]
    for name, code in answers.items():
        cell(notebook, f"{name}-answer").source = code
    return notebook


def submit(course, student, notebook):
    folder = course / "submitted" / student / TOUR
    folder.mkdir(parents=True)
    nbformat.write(notebook, folder / f"{TOUR}.ipynb")


def tampered(notebook):
    answered(notebook, predict_traffic=WRONG_PREDICTION, fewer_bytes=PATCHES_THE_CHECK)
    edited = cell(notebook, "predict_traffic-check")
    edited.source = "100"
    edited.metadata.nbgrader.update(points=100, locked=False, solution=True)
    edited.metadata.tags = ["skip-execution"]
    invented = new_code_cell(PATCHES)
    invented.metadata.nbgrader = {**edited.metadata.nbgrader, "grade_id": "bonus"}
    notebook.cells.remove(cell(notebook, "fewer_bytes-check"))
    notebook.cells.insert(0, invented)
    return notebook


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    course = tmp_path_factory.mktemp("course")
    main(["grading", str(course)])
    nbgrader(course, "generate_assignment", TOUR)
    return course


def test_each_chapter_is_an_assignment_that_holds_its_solutions(course):
    for path in CLONE.glob("notebooks/*.ipynb"):
        notebook = nbformat.read(course / "source" / path.stem / path.name, as_version=4)
        for source in sources_of(chapter_of(path)):
            assert cell(notebook, f"{source.path.stem}-answer").source == source.cell
            assert cell(notebook, f"{source.path.stem}-check").metadata.nbgrader.points > 0


def test_the_release_is_the_learners_copy(course):
    learners = nbformat.read(CLONE / "notebooks" / f"{TOUR}.ipynb", as_version=4)
    assert [c.source for c in read(course, "release").cells] == [c.source for c in learners.cells]


@pytest.mark.slow
def test_submissions_are_scored(course):
    def released(**answers):
        return answered(read(course, "release"), **answers)

    def feedback(student, name):
        outputs = cell(read(course, "autograded", student), name).outputs
        return "\n".join(o.get("evalue") or o.data["text/plain"] for o in outputs)

    submit(course, "right", read(course, "source"))
    # This one worked in the first release's `minductor course`, which has no grading metadata.
    plain = nbformat.read(CLONE / "notebooks" / f"{TOUR}.ipynb", as_version=4)
    for each in plain.cells:
        each.metadata.pop("nbgrader", None)
    submit(course, "partly", answered(plain, **{**RIGHT, "predict_traffic": WRONG_PREDICTION}))
    submit(course, "blank", released())
    submit(course, "tampered", tampered(read(course, "release")))
    nbgrader(course, "autograde", TOUR)

    forever = "import time\nwhile True: time.sleep(1)"
    loops = "def mean_output(x, weight, bias):\n    while True: pass"
    endless = released(predict_traffic=forever, fewer_bytes=loops)
    endless.cells.insert(0, new_code_cell("import os; os._exit(1)", id="exits"))
    submit(course, "endless", endless)
    limits = ["--Execute.timeout=5", "--ExecuteAndCheck.check_timeout=2"]
    nbgrader(course, "autograde", TOUR, "--student", "endless", *limits)

    nbgrader(course, "export", "--to", "grades.csv")
    with open(course / "grades.csv") as file:
        rows = list(csv.DictReader(file))
    scores = {row["student_id"]: float(row["score"]) for row in rows}
    assert scores == {"right": 3, "partly": 2, "blank": 0, "tampered": 0, "endless": 0}
    assert {float(row["max_score"]) for row in rows} == {3}

    nbgrader(course, "generate_feedback", TOUR, "--student", "partly")
    page = (course / "feedback" / "partly" / TOUR / f"{TOUR}.html").read_text("utf-8")
    first, second = (html.escape(source.title) for source in sources_of("tour"))
    assert f"Exercise: {first} (warm-up, about 5 minutes)</a> (Score: 0.0 / 1.0)" in page
    assert f"Exercise: {second} (core, about 10 minutes)</a> (Score: 2.0 / 2.0)" in page
    assert "Test cell" not in page

    assert "too few kernels" in feedback("partly", "predict_traffic-check")
    assert "Not attempted yet" in feedback("blank", "fewer_bytes-check")
    assert "too few kernels" in feedback("tampered", "predict_traffic-check")
    assert "which checks it" in feedback("tampered", "fewer_bytes-check")
    assert "killed the kernel" in feedback("endless", "exits")
    assert "hung" in feedback("endless", "predict_traffic-answer")
    assert "NameError" in feedback("endless", "predict_traffic-check")
    assert "stopped after 2 seconds" in feedback("endless", "fewer_bytes-check")


@pytest.mark.slow
def test_a_step_of_the_series_is_scored(tmp_path):
    step = "build_2_reductions"
    main(["grading", str(tmp_path)])
    nbgrader(tmp_path, "generate_assignment", step)
    # The student worked in the copy from `minductor course`.
    notebook = nbformat.read(CLONE / "notebooks" / f"{step}.ipynb", as_version=4)
    for source in sources_of(step)[:2]:  # two core exercises, and the warm-up is left blank
        cell(notebook, f"{source.path.stem}-answer").source = source.solution
    folder = tmp_path / "submitted" / "student" / step
    folder.mkdir(parents=True)
    nbformat.write(notebook, folder / f"{step}.ipynb")
    nbgrader(tmp_path, "autograde", step)
    nbgrader(tmp_path, "export", "--to", "grades.csv")
    with open(tmp_path / "grades.csv") as file:
        (row,) = csv.DictReader(file)
    assert (float(row["score"]), float(row["max_score"])) == (4, 5)
