"""Progress bars in a notebook: plain HTML that IPython updates in place, with no widgets."""

import sys
import time
from dataclasses import dataclass
from html import escape
from typing import Any

_REDRAW_SECONDS = 0.2  # Each drawing is a message to the browser.


def is_in_notebook() -> bool:
    """Whether this is a Jupyter kernel. It never imports IPython."""
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


@dataclass
class _Bar:
    step: str
    began: float
    done: int = 0
    total: int | None = None
    unit: str = ""
    seconds: float = 0

    def html(self) -> str:
        value = "" if self.total is None else f' value="{self.done}" max="{max(self.total, 1)}"'
        of = "" if self.total in (None, self.done) else f" of {self.total:,}"
        bar, amount = f"<progress{value}></progress>", f"{self.done:,}{of} {escape(self.unit)}"
        cells = escape(self.step), bar, f"{self.seconds:.1f} s", amount
        return "<tr>" + "".join(f'<td style="text-align: left">{it}</td>' for it in cells) + "</tr>"


class NotebookBars:
    """A progress callback with one bar for each step. It shows nothing until there is one."""

    def __init__(self) -> None:
        self._bars: list[_Bar] = []
        self._output: Any = None
        self._drawn = 0.0

    def __call__(self, step: str, done: int, total: int | None, unit: str = "rows") -> None:
        now = time.monotonic()
        if is_new := not self._bars or self._bars[-1].step != step:
            self._finish_step()
            self._bars.append(_Bar(step, now))
        bar = self._bars[-1]
        bar.done, bar.total, bar.unit, bar.seconds = done, total, unit, now - bar.began
        if is_new or now - self._drawn > _REDRAW_SECONDS:
            self._draw()

    def __enter__(self) -> "NotebookBars":
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        if self._bars:
            if failure is None:
                self._finish_step()
            self._draw()

    def _finish_step(self) -> None:
        for bar in self._bars[-1:]:
            bar.total = bar.done
        self._bars = [it for it in self._bars if it.done]

    def _draw(self) -> None:
        rows = "".join(it.html() for it in self._bars)
        shown, self._drawn = {"text/html": f"<table>{rows}</table>"}, time.monotonic()
        if self._output is None:
            self._output = sys.modules["IPython.display"].display(shown, raw=True, display_id=True)
        else:
            self._output.update(shown, raw=True)
