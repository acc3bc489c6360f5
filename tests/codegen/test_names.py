"""Nothing that the user names or writes can change what generated code means."""

import ast
import os

import pytest
import torch
from support import check

from minductor.codegen.kernel import comment
from minductor.records import Origin

NAMES = "range start stop exp buf0 i0 t0 s0 torch call args kernel float32 in_x größe 张量 _ __"


def test_tensors_with_awkward_names():
    names = NAMES.split()
    function = eval(f"lambda {', '.join(names)}: ({' - 2 * '.join(names)}).exp()")
    check(function, *torch.rand(len(names), 5), dynamic=True)


def test_parameters_with_awkward_names():
    keys = ["a b", "a_b", "quote\"'", "new\nline", "ü", "é"]
    table = {key: torch.randn(4) for key in keys}
    check(lambda table: sum(k * t for k, t in enumerate(table.values(), 2)), table)


def test_awkward_source_lines_and_file_names(tmp_path):
    # Windows allows neither a double quote nor a new line in a file's name.
    path = tmp_path / ("it's ü.py" if os.name == "nt" else 'it\'s "ü"\nraise SystemExit.py')
    path.write_text(
        'def f(x):\n    return x.sin()  # """ \\N \f ü \u2028 raise SystemExit \\\n', "utf-8"
    )
    namespace = {}
    exec(compile(path.read_text("utf-8"), str(path), "exec"), namespace)
    check(namespace["f"], torch.randn(3))


@pytest.mark.parametrize("separator", ["\n", "\r", "\r\n", "\f", "\0", "\u2028", "\udc80"])
def test_a_comment_is_only_a_comment(separator):
    text = f"x{separator}raise SystemExit"
    (line,) = comment([Origin("node", "operator", text, 1, text)])
    assert ast.parse(line).body == []
    assert "raise SystemExit" in line


@torch.library.custom_op("minductor_tests::length_of", mutates_args=())
def length_of(x: torch.Tensor, text: str) -> torch.Tensor:
    return x + len(text)


length_of.register_fake(lambda x, text: torch.empty_like(x))


def test_strings_reach_an_operator_unchanged():
    check(lambda x: length_of(x, "'\")\n\\ü") * 2, torch.zeros(3), left_to_aten={"length_of"})
