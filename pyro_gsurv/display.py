"""Tables for notebooks, in which every cell stays text."""

from collections.abc import Iterable, Sequence
from html import escape


def html_text(value: object) -> str:
    """Escape a value so that neither the browser nor MathJax interprets it."""
    # Jupyter pairs dollar signs within one run of text, so an element around each keeps them apart.
    return escape(str(value)).replace("$", "<span>&#36;</span>")


def html_table(
    rows: Iterable[Sequence[object]], header: Sequence[object] | None = None, caption: str | None = None
) -> str:
    """Return an HTML table for ``_repr_html_``. Cells are shown with ``str``, so format numbers first."""

    def row(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{html_text(cell)}</{tag}>' for cell in cells) + "</tr>"

    title = f'<caption style="text-align:left">{html_text(caption)}</caption>' if caption else ""
    head = f"<thead>{row(header, 'th')}</thead>" if header is not None else ""
    body = "".join(row(cells, "td") for cells in rows)
    return f'<table class="tex2jax_ignore mathjax_ignore">{title}{head}<tbody>{body}</tbody></table>'
