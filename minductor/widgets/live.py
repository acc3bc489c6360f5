"""Makes the explorer a Jupyter widget, which can ask the notebook's Python process for more.

The page sends `{"id": 1, "request": ...}`. It gets back the id, with an "answer" or an "error".
"""

from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from . import page


class LiveExplorer(anywidget.AnyWidget):
    # The JavaScript module that anywidget runs in the browser.
    _esm = f"{page.script()}\nexport default {{ render: renderWidget }};\n"

    data = traitlets.Unicode().tag(sync=True)  # as JSON

    def __init__(self, data: str, answer: Callable[[dict[str, Any]], Any]) -> None:
        super().__init__(data=data, layout={"width": "100%"})
        self._answer = answer
        self.on_msg(self._reply)

    def _reply(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        if "request" not in message:
            return
        try:
            reply = {"answer": self._answer(message["request"])}
        except Exception as error:  # raised from here, it would go to a log that nobody reads
            reply = {"error": str(error) or type(error).__name__}
        self.send({"id": message["id"], **reply})
