"""The compiler's size: lines that hold code, so no blank lines, comments or docstrings."""

import ast
import collections
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "minductor"
TOOLS = ("debug", "widgets", "trace.py", "comparison")
NOT_THE_COMPILER = ("runtime", *TOOLS, "sandbox", "conformance", "course", "__main__.py")


def lines_of_code(source):
    docstrings = {
        number
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        for number in range(node.lineno, node.end_lineno + 1)
    }
    lines = enumerate(map(str.strip, source.splitlines()), 1)
    return sum(bool(line) and line[0] != "#" and number not in docstrings for number, line in lines)


if __name__ == "__main__":
    counts = collections.Counter()
    for path in sorted(PACKAGE.rglob("*.py")):
        part = path.relative_to(PACKAGE).parts[0]
        is_top_level = part.endswith(".py") and part not in NOT_THE_COMPILER
        counts["top level" if is_top_level else part] += lines_of_code(path.read_text())
    counts["the compiler"] = sum(n for part, n in counts.items() if part not in NOT_THE_COMPILER)
    for part, count in counts.items():
        print(f"{count:6} {part}")
