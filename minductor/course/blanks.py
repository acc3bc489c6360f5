"""Turns the solution in an exercise's cell into the blank that a learner starts from."""

import re

BLANK_MESSAGE = "your code here"
BLANK = f'raise NotImplementedError("{BLANK_MESSAGE}")'

# The marked lines of a cell become either the solution or the learner's blank:
#
#     # BEGIN SOLUTION          the solution:       the blank:
#     # BLANK: y = ...
#     y = x + 1                 y = x + 1           y = ...
#     # END SOLUTION
SOLUTION = re.compile(
    r"^(?P<indent> *)# BEGIN SOLUTION\n(?P<body>.*?)^ *# END SOLUTION$", re.M | re.S
)
STARTER = re.compile(r"^ *# BLANK:(?: (.*))?\n", re.M)


def blanked(cell: str) -> str:
    """Replace each solution in a cell with the lines that the learner starts from."""

    def starter(block: re.Match[str]) -> str:
        lines = STARTER.findall(block["body"]) or [BLANK]
        return "\n".join((block["indent"] + line).rstrip() for line in lines)

    return SOLUTION.sub(starter, cell)
