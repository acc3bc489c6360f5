"""Lets an explorer in a notebook ask the notebook's Python process for more.

The page sends `{"id": 1, "request": ...}`. It gets back the id, with an "answer" or an "error".
These travel as the messages of a Jupyter *widget*: an object with one half in Python and the other
in the browser.

A widget ends with its process, and JupyterLab then shows an error in its place. So there the
explorer is plain HTML, which a saved notebook keeps, and its widget is a `Link` that is never
displayed. Other hosts, such as Colab, may keep each output apart from the rest, or load only the
widgets that are displayed. For them, a `LiveExplorer` is the link and the explorer in one.
"""

import os
import secrets
import sys
from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from . import page

Answer = Callable[[dict[str, Any]], Any]


def is_in_jupyter() -> bool:
    """Whether Jupyter's own server started this process for a notebook, other than on Colab."""
    return "JPY_SESSION_NAME" in os.environ and "google.colab.output" not in sys.modules


class Link(anywidget.AnyWidget):
    # The JavaScript module that anywidget runs in the browser.
    _esm = f"{page.joined('link.js')}\nexport default {{ initialize: openLink }};\n"

    key = traitlets.Unicode().tag(sync=True)  # by which an explorer finds its own link

    def __init__(self, answer: Answer, **state: Any) -> None:
        super().__init__(key=secrets.token_hex(16), **state)
        self._answer = answer
        self.on_msg(self._reply)

    def _reply(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        if "request" not in message:
            return
        try:
            reply = {"answer": self._answer(message["request"])}
        except KeyboardInterrupt:
            reply = {"error": "it was interrupted"}
        except Exception as error:  # raised from here, it would go to a log that nobody reads
            reply = {"error": str(error) or type(error).__name__}
        self.send({"id": message["id"], **reply})


class LiveExplorer(Link):
    _esm = f"{page.script()}\nexport default {{ initialize: openLink, render: renderWidget }};\n"

    data = traitlets.Unicode().tag(sync=True)  # as JSON

    def __init__(self, data: str, answer: Answer) -> None:
        super().__init__(answer, data=data, layout={"width": "100%"})
