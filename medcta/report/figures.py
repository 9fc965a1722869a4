"""Figures for a paper, 6.8 inches wide, with a panel for each metric."""

import io
import itertools
import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from medcta.errors import InputError
from medcta.report import stats
from medcta.report.paper import PaperTable
from medcta.report.scores import Column
from medcta.report.tables import one_line
from medcta.report.usage import currencies
from medcta.store.usage import Usage

MAX_PANELS, MAX_PAIRS = 60, 45
_WIDTH, _ROW = 6.8, 0.19
# Okabe and Ito's colours, which people with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
_SHAPES = "osD^vP"
_BLUE, _GREEN, _GREY, _PALE = _COLOURS[0], _COLOURS[2], "#666666", "#e6e6e6"
_STYLE: dict[Any, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": "#eeeeee",
    "legend.frameon": False,
    "text.parse_math": False,  # a name may hold dollar signs
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "medcta",
}
_ABSENT: dict[str, Any] = {"ha": "center", "va": "center", "color": _GREY, "fontsize": 6.5}
# A word, since a star beside a point would be read as significance.
_PARTIAL: dict[str, Any] = {"textcoords": "offset points", "color": _GREY, "fontsize": 5.5}
_NO_DATE: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


def as_figure(table: PaperTable, kind: str, file_type: str) -> bytes:
    """`kind` is scores, cost or differences, and `file_type` is pdf, svg or png."""
    panels = [panel for panel in table.shown if any(c.value is not None for c in panel.cells.values())]
    if not 0 < len(panels) <= MAX_PANELS:
        raise InputError(
            f"export: {len(panels)} of the chosen metrics have a score, and a figure shows 1 to {MAX_PANELS}"
        )
    draw = {"scores": _scores, "cost": _cost, "differences": _differences}[kind]
    with matplotlib.rc_context(_STYLE):
        figure, notes = draw(table, panels)
        if any(cell.partial for panel in panels for cell in panel.cells.values()):
            notes.append("Partial: estimated from the scored tasks.")
        if text := one_line(" ".join([*table.notes(panels), *notes])):
            figure.text(
                0.01,
                0,
                textwrap.fill(text, round(20 * figure.get_figwidth())),
                va="top",
                fontsize=6.5,
                color=_GREY,
            )
        file = io.BytesIO()
        figure.savefig(file, format=file_type, dpi=300, bbox_inches="tight", metadata=_NO_DATE[file_type])
    return file.getvalue()


def _scores(table: PaperTable, panels: Sequence[Column]) -> tuple[Figure, list[str]]:
    names = [_wrapped(table.title(model), 28) for model in table.models]
    figure, grid = _grid(table, panels, _rows_height(names), 4, names)
    for axes, panel in zip(grid, panels, strict=True):
        for row, cell in enumerate(panel.cells.values()):
            if cell.value is None:
                axes.text(0.5, row, cell.text, transform=axes.get_yaxis_transform(), **_ABSENT)
            else:
                _point(axes, row, cell.value, cell.low, cell.high, cell.partial, label="score, 95% interval")
        if panel.floor:
            worst = 0 if panel.direction > 0 else 100
            axes.axvspan(
                worst, panel.floor.value, color=_PALE, lw=0, zorder=0, label="up to the scripted floor"
            )
            axes.axvline(panel.floor.value, color=_GREY, lw=0.6)
        if panel.ceiling:
            axes.axvline(panel.ceiling.value, color=_GREEN, lw=1, ls="--", label="ceiling: the reference")
        if panel.kind in ("share", "mean", "reviewed"):
            axes.set_xlim(-4, max(104, axes.get_xlim()[1] if axes.dataLim.x1 > 100 else 0))
            axes.set_xticks([0, 25, 50, 75, 100])
        else:
            axes.axvline(0, color=_GREY, lw=0.6)
        axes.set_xlabel(_unit(panel))
    _legend(figure, grid, 3)
    return figure, []


def _cost(table: PaperTable, panels: Sequence[Column]) -> tuple[Figure, list[str]]:
    def usage(model: str, panel: Column) -> Usage:
        return table.rows[model, panel.info.name].result.usage.get("model", Usage())

    scored = [(m, panel) for panel in panels for m, cell in panel.cells.items() if cell.value is not None]
    priced = any(usage(*key).cost for key in scored)
    measure: Callable[[Usage], float] = (
        (lambda u: 0 if u.unpriced else u.cost or 0)
        if priced
        else (lambda u: 0 if u.uncounted else u.input_tokens + u.output_tokens)
    )
    spent = {
        (m, p.info.name): measure(usage(m, p)) / table.episodes_played[m, p.info.name] for m, p in scored
    }
    if not any(spent.values()):
        raise InputError("export: no chosen model has a cost or token counts to plot its scores against")
    figure, grid = _grid(table, panels, 2.2, 3)
    looks = dict(
        zip(table.models, zip(*map(itertools.cycle, (_COLOURS, _SHAPES)), strict=False), strict=False)
    )
    for axes, panel in zip(grid, panels, strict=True):
        for model, cell in panel.cells.items():
            if cell.value is not None and (x := spent[model, panel.info.name]):
                colour, shape = looks[model]
                axes.vlines(
                    x, cell.low or cell.value * (cell.low is None), cell.high or cell.value, colour, lw=1
                )
                label = f" {one_line(table.title(model))}"  # a label that begins with _ is left out
                axes.plot(x, cell.value, shape, color=colour, ms=4.5, label=label)
                if cell.partial:
                    axes.annotate("partial", (x, cell.value), (4, 0), va="center", **_PARTIAL)
        if panel.floor:
            axes.axhline(panel.floor.value, color=_GREY, lw=0.7, ls=":", label="scripted floor")
        amounts = [x for (_, dataset), x in spent.items() if dataset == panel.info.name and x]
        _cost_axis(axes, amounts)
        axes.set(xlabel="cost per episode" if priced else "tokens per episode", ylabel=_unit(panel))
        axes.grid()
    _legend(figure, grid, max(1, min(5, 110 // (max(len(table.title(model)) for model in table.models) + 4))))
    notes = ["Bars are 95% intervals. Judges and helper models are not counted."]
    notes += currencies([(table.title(model), usage(model, panel)) for model, panel in scored])
    if absent := dict.fromkeys(table.title(model) for (model, _), x in spent.items() if not x):
        notes.append(f"Left out for lack of a {'price' if priced else 'token count'}: {', '.join(absent)}.")
    return figure, notes


def _cost_axis(axes: Axes, amounts: Sequence[float]) -> None:
    """Logarithmic where the costs span more than a factor of ten, and otherwise from zero."""
    if amounts and max(amounts) > 10 * min(amounts):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if max(amounts) < 100 * min(amounts) else (1,)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_xlim(0, 1.12 * max(amounts, default=1))
        axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.10f}".rstrip("0").rstrip(".")))


def _differences(table: PaperTable, panels: Sequence[Column]) -> tuple[Figure, list[str]]:
    panels = [panel for panel in panels if table.tests[panel]]
    pairs = list(dict.fromkeys((test.a.name, test.b.name) for panel in panels for test in table.tests[panel]))
    if not pairs:
        raise InputError(
            "export: there are no two models to compare; name another run, or --against a baseline"
        )
    if len(pairs) > MAX_PAIRS:
        raise InputError(f"export: {len(pairs)} pairs are too many for a figure; use --against or --model")
    minus = "\N{MINUS SIGN}"
    names = [
        _wrapped(table.title(a), 28) + ("" if table.against else f"\n{minus} {_wrapped(table.title(b), 28)}")
        for a, b in pairs
    ]
    figure, grid = _grid(table, panels, _rows_height(names), 4, names)
    for axes, panel in zip(grid, panels, strict=True):
        for test in table.tests[panel]:
            clear = test.p_holm < stats.ALPHA
            look = {"label": "significant"} if clear else {"label": "not significant", "mfc": "white"}
            partial = panel.cells[test.a.name].partial or panel.cells[test.b.name].partial
            value, low, high = test.difference
            _point(axes, pairs.index((test.a.name, test.b.name)), value, low, high, partial, **look)
        reach = 1.1 * max(abs(end) for test in table.tests[panel] for end in test.difference)
        axes.axvline(0, color=_GREY, lw=0.6)
        axes.set(xlim=(-reach, reach), xlabel="difference (points)")
        axes.xaxis.set_major_locator(MaxNLocator(4, symmetric=True))
    _legend(figure, grid, 2)
    versus = [f"Each model minus {table.title(table.against)}."] if table.against else []
    method = f"Significance is at p < {stats.ALPHA}, with Holm's correction within each panel."
    return figure, [*versus, "Differences are paired by task, with 95% intervals.", method]


def _grid(
    table: PaperTable, panels: Sequence[Column], height: float, most: int, names: Sequence[str] = ()
) -> tuple[Figure, list[Axes]]:
    """Titled axes for the panels, `most` to a line. With `names`, each panel has a row for each name."""
    lines = math.ceil(len(panels) / most)
    across = math.ceil(len(panels) / lines)
    size = _WIDTH if across > 1 else 0.65 * _WIDTH, lines * height
    figure = Figure(figsize=size, layout="constrained")
    grid = [figure.add_subplot(lines, across, index + 1) for index in range(len(panels))]
    for index, (axes, panel) in enumerate(zip(grid, panels, strict=True)):
        lower = " \N{DOWNWARDS ARROW}" * (panel.direction < 0)
        titles = table.dataset_title(panel.info), table.column_title(panel)
        axes.set_title("\n".join(_wrapped(title, 88 // across) for title in titles) + lower)
        if names:
            axes.set_yticks(range(len(names)), [""] * len(names) if index % across else names)
            axes.set_ylim(len(names) - 0.5, -0.5)
            axes.tick_params(axis="y", length=0)
            axes.spines["left"].set_visible(False)
            axes.grid(axis="y")
    return figure, grid


def _point(
    axes: Axes, row: int, value: float, low: float | None, high: float | None, partial: bool, **look: Any
) -> None:
    if low is not None and high is not None:
        axes.hlines(row, low, high, _BLUE, lw=1.2)
    axes.plot(value, row, "o", color=_BLUE, ms=4, zorder=3, **look)
    if partial:
        axes.annotate("partial", (value, row), (0, 3.5), ha="center", **_PARTIAL)


def _legend(figure: Figure, grid: Sequence[Axes], across: int) -> None:
    found = {
        text: mark for axes in grid for mark, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    legend = figure.legend(
        found.values(), found, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=across, borderaxespad=0
    )
    for text in legend.get_texts():
        text.set_text(text.get_text().strip())


def _rows_height(names: Sequence[str]) -> float:
    return 0.85 + len(names) * (_ROW + 0.12 * max(name.count("\n") for name in names))


def _unit(panel: Column) -> str:
    return {"count": "count", "difference": "points"}.get(panel.kind, "score (%)")


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(one_line(text), width)
