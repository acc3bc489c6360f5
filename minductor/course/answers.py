"""Packs a learner's answer for another process, and notes what can be seen without running it."""

import base64
import dataclasses
import json
import types
from dataclasses import dataclass

from ..sandbox.parcel import Parcel, is_library, pack
from ..torch_internals.pytrees import tree_leaves
from .blanks import BLANK, BLANK_MESSAGE


@dataclass(frozen=True)
class PackedAnswer:
    parcel: Parcel
    blanks: list[str]  # what the learner has still to fill in
    copied: list[str]  # where each library function that came by value was defined

    @staticmethod
    def of(answer: object) -> "PackedAnswer":
        parcel, codes = pack(answer)
        blanks = [f"`{BLANK}` in {code.co_qualname}" for code in codes if _is_blank(code)]
        if any(leaf is ... for leaf in tree_leaves(answer)):
            blanks.append("each `...`")
        copied = [place_of(code) for code in codes if is_library(code.co_filename)]
        return PackedAnswer(parcel, list(dict.fromkeys(blanks)), copied)

    def to_json(self) -> str:
        """For a grader, who cannot safely unpickle what a student's kernel wrote."""
        fields = dataclasses.asdict(self)
        fields["parcel"]["pickled"] = base64.b64encode(self.parcel.pickled).decode()
        return json.dumps(fields)

    @staticmethod
    def from_json(text: str) -> "PackedAnswer":
        fields = json.loads(text)
        fields["parcel"]["pickled"] = base64.b64decode(fields["parcel"]["pickled"])
        return PackedAnswer(Parcel(**fields["parcel"]), fields["blanks"], fields["copied"])


def place_of(code: types.CodeType) -> str:
    """The file and the line of a definition, which are the same for a function and its copy."""
    return f"{code.co_filename}:{code.co_firstlineno}"


def _is_blank(code: types.CodeType) -> bool:
    return any(type(constant) is str and constant == BLANK_MESSAGE for constant in code.co_consts)
