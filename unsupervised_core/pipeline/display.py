"""A run's summary and its report as HTML for a notebook, in which users' text stays text."""

from html import escape
from pathlib import Path

import jinja2

from unsupervised_core.pipeline.summary import RunSummary

# The classes keep Jupyter from typesetting what stands between two dollar signs.
_SUMMARY = """
<div class="tex2jax_ignore mathjax_ignore">
<h4>{{ summary.headline }}</h4>
<table>
{% for title, text in summary.news + summary.facts.items() | list %}
<tr><th {{ left }}>{{ title }}</th><td {{ left }}>{{ text }}</td></tr>
{% endfor %}
</table>
{% for titles, rows in summary.tables() %}
<table>
<tr>{% for title in titles %}<th {{ left }}>{{ title }}</th>{% endfor %}</tr>
{% for row in rows %}
<tr>{% for lines in row %}<td {{ left }}>{{ lines | join("<br>" | safe) }}</td>{% endfor %}</tr>
{% endfor %}
</table>
{% endfor %}
</div>
""".replace("{{ left }}", 'style="text-align: left; vertical-align: top"')


def summary_html(summary: RunSummary) -> str:
    return jinja2.Template(_SUMMARY, autoescape=True, trim_blocks=True).render(summary=summary)


class ReportPath(type(Path())):  # type: ignore[misc]
    """The path of a report, which a notebook shows as the page itself."""

    def _repr_html_(self) -> str | None:
        if self.suffix.lower() not in (".html", ".htm"):  # such as its `parent`
            return None
        # Without allow-same-origin, the page cannot reach the notebook or its kernel.
        return (
            '<iframe title="Report" sandbox="allow-scripts allow-downloads" '
            'style="width: 100%; height: 760px; border: 0" '
            f'srcdoc="{escape(self.read_text("utf-8"))}"></iframe>'
        )
