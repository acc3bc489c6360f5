"""The explorer as a Jupyter widget, which can ask the running kernel for more."""

from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from . import page


class LiveExplorer(anywidget.AnyWidget):
    _esm = f"{page.script()}\nexport default {{ render: renderWidget }};\n"

    data = traitlets.Unicode().tag(sync=True)  # as JSON

    def __init__(self, data: str, answer: Callable[[dict[str, Any]], Any]) -> None:
        super().__init__(data=data, layout={"width": "100%"})
        self._answer = answer
        self.on_msg(self._reply)

    def _reply(self, _: Any, message: dict[str, Any], __: Any) -> None:
        if "request" not in message:
            return
        try:
            reply = {"answer": self._answer(message["request"])}
        except Exception as error:  # raised from here, it would go to a log that nobody reads
            reply = {"error": str(error) or type(error).__name__}
        self.send({"id": message["id"], **reply})
