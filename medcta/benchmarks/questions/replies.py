"""Which of the values in a reply is its answer, and which others it offers as alternatives.

The choice never depends on which value would be right, so a reply gains nothing by naming many.
"""

import bisect
import re
from collections.abc import Iterable, Sequence

from medcta.benchmarks.questions.units import convert, measures
from medcta.benchmarks.questions.values import STRESS, Value, clean

MAX_READ = 20_000
"""Of a longer reply, only this many last characters are read."""

_FILL = rf"[\s{STRESS}\"'*#>]*+"
_LABELS = [
    re.compile(rf"(?i)(?<!\bor\s)\b{name}[ {STRESS}\"]*(?:\([^()\n]{{0,30}}\) ?)?(?:[:=]|is\b:?|$)", re.M)
    for name in ("final[ _]answer", r"(?<!incorrect )(?<!wrong )(?<!this )answer")
]
_ROUGHLY = r"(?:approximately|approx\.?|about|around|roughly|most likely|therefore|option|choice|class|≈)"
_OPENS = re.compile(rf"(?i){_FILL}(?:{_ROUGHLY} ?)?[(\[]?{_FILL}")
_CUE = re.compile(
    r"(?i)(?:[=≈:→]|\b(?:is|are|was|(?<!may )be|of|equals?|to|gives?|yields?"
    r"|get|choose|select|pick|scores?|total))"
    rf"{_FILL}(?:{_ROUGHLY} ?)?[(\[]?{_FILL}\Z"
)
_STRESSED = re.compile(rf"{STRESS}(?:[^\n{STRESS}\d]{{0,40}}[=≈:])? ?\(?\Z")
_ENDORSED = re.compile(r"(?i)\)? is (?:the )?(?:correct|right|best|most)\b")
_DENIED = re.compile(r"(?i)\)? (?:is|are|would be) (?:wrong|incorrect|not\b|less\b|unlikely)")
_BOUND = re.compile(
    r"(?i)(?:[<>≤≥±]=?|\b(?:not|than|above|below|over|under|at least|at most|up to|instead of))"
    rf"[ {STRESS}(]*(?:option )?\Z"
)
_OPEN_ENDED = re.compile(r"(?i) or (?:more|less|higher|lower|above|below|greater|fewer)\b")
_WORKING = re.compile(
    r"\)* ?(?:[-+*/x÷^] ?\(*-?\d|[=≈])|[A-Za-z ]{0,40} (?:equivalent to|equals|converts to) "
)
_PREMISE = re.compile(r"(?i)\b(?:based on|using|for|with|assuming|given) (?:(?!is )[\w'-]+ ){1,4}of \Z")
_ASIDE = re.compile(
    r"(?i)\([^()\n]*\)|(?:, (?:which|and|so|as|with|\w+ing)|\b(?:because|since|given|based on|due to))\b"
    r"(?:[^.\n]|\.(?=\d))*"
)
_DOUBT = (
    r"or|either|alternatively|possibly|perhaps|maybe|probably|likely|otherwise|could|might|may|versus|vs\.?"
)
_PADDING = r"it|that|this|be|is|also|even|else|the|a|an|final|answer|option|choice|class|score|of|well"
_HEDGE = re.compile(
    rf"(?i)\b(?:{_DOUBT})(?:[\s,:=(\[\"'{STRESS}]|{_ROUGHLY}|\b(?:{_PADDING})\b|\w+(?= ?=)){{0,24}}+\Z"
)
_LIST = re.compile(
    rf"(?i)[){STRESS} ]*(?:[-,;/&|]|to|and|, and|\n\s*(?:[-*•]|\d\d?[.)])?|(?= ))[\s({STRESS}]*"
    r"|[^.]{0,20}\b(?:if|for|when|in)\b[^.]{0,60}(?:[,;\n]|\band)[-\s]*(?=\Z)"
)
_DESCRIBED = re.compile(rf"(?i) (?!(?:{_DOUBT}|if|for|when|in|and|with|using|depending)\b)[a-z]{{2}}")
_CAVEAT = re.compile(r"(?i)\n\n(?=[^\n]*\bif\b)(?!\W*(?:or|alternatively)\b)")
"""A later paragraph that says what the answer would be if the case were different."""
_NUMBERING = re.compile(rf"(?im)^[ #{STRESS}]*(?:step )?\d\d?(?:[.)]|(?<=step \d):) (?=[^\n]*\w)")
_NEAR = 120


def final_part(reply: str) -> tuple[str, bool]:
    """The cleaned text after the last label such as "Final Answer:", and whether there is such a label."""
    text = clean(reply[-MAX_READ:])
    for label in _LABELS:
        rests = [text[match.end() :] for match in label.finditer(text)]
        if rest := next((rest for rest in reversed(rests) if re.search(r"\w", rest)), None):
            return rest.strip(), True
    return text, False


def stated(text: str, found: Iterable[Value], labelled: bool) -> list[Value]:
    """The answer that the text settles on, followed by any alternatives to it. Empty if it gives none."""
    values = _candidates(text, found)
    if not values:
        return []
    if labelled and (caveat := _CAVEAT.search(text, values[0].end)):
        values = [value for value in values if value.start < caveat.end()]
    chosen = _chosen(text, values, labelled)
    first, last = values.index(chosen[0]), values.index(chosen[-1])
    while first and _linked(text, values[first - 1], values[first]):
        first -= 1
    while last + 1 < len(values) and _linked(text, values[last], values[last + 1]):
        last += 1
    later = (value for value in values[last + 1 :] if _HEDGE.search(_before(text, value)))
    alike = None, measures(chosen[0].unit)
    doubts = [v for v in later if measures(v.unit) in alike and not _in_brackets(text, v)]
    return list(dict.fromkeys([*chosen, *values[first : last + 1], *doubts]))


def _candidates(text: str, found: Iterable[Value]) -> list[Value]:
    """The values that could be the answer, in order.

    It leaves out those inside a longer value, a list's numbering, bounds such as "< 30", and denials.
    """
    numbering = {match.end() - 2 for match in _NUMBERING.finditer(text)}
    values, reached = [], 0
    for value in sorted(found, key=lambda value: (value.start, -value.end)):
        if value.start < reached:
            continue
        reached = value.end
        is_bound = _BOUND.search(_before(text, value)) or _OPEN_ENDED.match(text, value.end)
        if not (is_bound or _DENIED.match(text, value.end) or value.end in numbering):
            values.append(value)
    return values


def _chosen(text: str, values: Sequence[Value], labelled: bool) -> list[Value]:
    """The value that opens the text, or else the last in bold or in a box, or else the last stated."""
    if _opens_with(text, values, labelled):
        return [values[0]]
    results = [value for value in values if not _WORKING.match(text, value.end)] or list(values)
    if labelled:  # what follows the label's paragraph only explains it
        end = text.find("\n\n", results[0].end)
        results = [value for value in results if end < 0 or value.start < end]
    starts, asides = [value.start for value in results], set[Value]()
    for match in _ASIDE.finditer(text):
        first, last = (bisect.bisect_left(starts, place) for place in match.span())
        sentence = max(text.rfind(mark, 0, match.start()) for mark in (". ", "\n"))
        if first and results[first - 1].start > sentence:  # the sentence has given a value already
            asides.update(results[first:last])
    main = [v for v in results if v not in asides and not _PREMISE.search(_before(text, v))] or results
    stressed = [v for v in results if _STRESSED.search(_before(text, v)) or _ENDORSED.match(text, v.end)]
    cued = [value for value in main if value.kind == "N/A" or _CUE.search(_before(text, value))]
    if best := stressed or cued:
        return [best[-1]]
    line = text.rfind("\n", 0, main[-1].start)
    return [value for value in main if value.start > line]


def _opens_with(text: str, values: Sequence[Value], labelled: bool) -> bool:
    first = values[0]
    if not _OPENS.fullmatch(text, 0, first.start) or _WORKING.match(text, first.end):
        return False
    if labelled:
        return True
    if first.kind == "choice":  # unless the reply goes through the options in turn
        others = (value for value in values if value.amount != first.amount and value.end == value.start + 1)
        return not any(re.search(r"\n\W*\Z", _before(text, value)) for value in others)
    return bool(re.compile(r"[ .)]*(?:\n\n|\Z)|[.,] | \(| because").match(text, first.end))


def _linked(text: str, first: Value, second: Value) -> bool:
    """Whether two neighbouring values are offered side by side, as in "5 or 7", "5-7" or a list."""
    between = text[first.end : second.start]
    if len(between) > _NEAR:
        return False
    if _HEDGE.search(between):
        if convert(1, first.unit, second.unit) is None and not re.search(r"(?i)\bor\b", between):
            return False  # as in "It is 25 mL. That may be 10% off"
        return not _in_brackets(text, second) or bool(re.search(rf"(?i)\((?:{_DOUBT})\b", between))
    if "(" in between and second.kind != "choice":
        return between.strip(f" {STRESS}") == "(" and text.startswith(" if ", second.end)
    if between in (", ", "; ") and _is_remark(text, first, second):
        return False
    begins_prose = between.endswith("\n") and re.match(" [A-Za-z]", text[second.end : second.end + 2])
    explains = "\n" in between and (begins_prose or _WORKING.match(text, second.end) or "\n\n" in between)
    return not explains and bool(_LIST.fullmatch(between))


def _is_remark(text: str, first: Value, second: Value) -> bool:
    """Whether the second value describes something else than the first, as in "5, 7.2% risk"."""
    is_risk = second.unit == "%" and not first.unit
    differs = first.kind != second.kind or is_risk or convert(1, first.unit, second.unit) is None
    return differs and bool(_DESCRIBED.match(text, second.end))


def _in_brackets(text: str, value: Value) -> bool:
    before = _before(text, value)
    return before.rfind("(") > before.rfind(")") and not (value.kind == "choice" and before.endswith("("))


def _before(text: str, value: Value) -> str:
    return text[max(value.start - _NEAR, 0) : value.start]
