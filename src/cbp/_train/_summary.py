"""Formatting of a report's summary as text or HTML."""

import html
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_MAX_IMPORTANCE_ROWS = 10
_NO_SCORE = "No score: no rows were held out."
_METRIC_LABELS = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "auc": "AUC",
    "r2": "R2",
    "rmse": "RMSE",
    "mae": "MAE",
}


class Summary(NamedTuple):
    """All text is unescaped, and may contain the user's column names and labels."""

    lines: list[str]
    scores: dict[str, tuple[float, float]]  # of the model and the baseline; the main metric first
    baseline: str  # the constant prediction of the main metric
    importance: dict[str, float]  # in descending order
    importance_metric: str


def get_metric_label(metric: str) -> str:
    return _METRIC_LABELS[metric]


def format_metric(metric: str, value: float) -> str:
    if metric in ("rmse", "mae"):  # in the target's units
        return f"{value:z,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:z.4g}"
    return f"{value:.1%}" if metric == "accuracy" else f"{value:z.3f}"


def format_text(summary: Summary) -> str:
    lines = list(summary.lines)
    if rows := _list_importance_rows(summary):
        lines.append(f"{_make_importance_title(summary)}:")
        width = max(len(value) for _, value in rows)
        lines += [f"  {value:>{width}}  {name!r:.60}" for name, value in rows]
    for index, (label, score, baseline) in enumerate(_list_score_rows(summary)):
        baseline_label = "baseline" if index else f"baseline, {summary.baseline}"
        lines.append(f"Held-out {label}: {score} ({baseline_label}: {baseline})")
    return "\n".join(lines if summary.scores else [*lines, _NO_SCORE])


def format_html(summary: Summary) -> str:
    # The classes stop MathJax from typesetting text between dollar signs.
    parts = ['<div class="tex2jax_ignore mathjax_ignore">']
    parts.append(f"<p>{'<br>'.join(map(html.escape, summary.lines))}</p>")
    if summary.scores:
        header = ("Held-out rows", "Model", f"Baseline ({summary.baseline})")
        parts.append(_format_table(header, _list_score_rows(summary)))
    else:
        parts.append(f"<p>{_NO_SCORE}</p>")
    if rows := _list_importance_rows(summary):
        parts.append(_format_table(("Column", _make_importance_title(summary)), rows))
    return "\n".join([*parts, "</div>"])


def _list_score_rows(summary: Summary) -> list[tuple[str, str, str]]:
    return [
        (get_metric_label(metric), format_metric(metric, score), format_metric(metric, baseline))
        for metric, (score, baseline) in summary.scores.items()
    ]


def _list_importance_rows(summary: Summary) -> list[tuple[str, str]]:
    items = itertools.islice(summary.importance.items(), _MAX_IMPORTANCE_ROWS)
    return [(name, format_metric(summary.importance_metric, value)) for name, value in items]


def _make_importance_title(summary: Summary) -> str:
    title = f"Increase in {get_metric_label(summary.importance_metric)} when a column is shuffled"
    if len(summary.importance) > _MAX_IMPORTANCE_ROWS:
        title += f" (the top {_MAX_IMPORTANCE_ROWS} of {len(summary.importance):,})"
    return title


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def format_row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(format_row("td", row) for row in rows)
    return f"<table><thead>{format_row('th', header)}</thead><tbody>{body}</tbody></table>"
