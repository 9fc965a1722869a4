"""Reading a reply: its sections, its reasoning steps, and whether it asks for anything."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

Section = Literal["reasoning", "answer", "request"]
MAX_STEPS = 10

# Every repetition is bounded, so that no reply takes more than linear time.
_HEADING = re.compile(
    r"(?:^[ \t]{0,8}(?P<marks>[#*_][#*_ \t]{0,12})?|(?P<inline>###[ *]{0,3}))(?:\d[.)][ *]{1,3})?"
    r"(?:(?P<reasoning>rea?soning|chain[ -]of[ -]thoughts?)"
    r"|(?:final )?(?:(?P<answer>answer)|(?P<conclusion>conclusions?))"
    r"|(?P<request>additional information(?: required| needed)))"
    r"(?P<end>[*_ \t]{0,6}[:\uff1a](?:\*\*|__)?|[*_# \t]{0,12}$)",
    re.I | re.M,
)
_FENCE = re.compile(r"^[ \t]{0,8}```[a-z]{0,12}[ \t]{0,8}$|```", re.M)
_SUMMARY_END = re.compile(r"^[> ]{0,2}(?:Reasoned|Thought) for .{1,40}$", re.M)
_LABEL = re.compile(
    r"(?:^[ \t]{0,8}(?:[-*#]{1,6}|\d{1,2}\.) )?\*{0,2}< ?step[ _]{0,2}(\d{1,3}) ?>\*{0,2}:?", re.I | re.M
)
_CLOSING_LABEL = re.compile(r"</step[ _]{0,2}\d{0,3}>", re.I)
_PROSE_LABEL = re.compile(r"^(?=[#*_ ]{0,8}step \d{1,3}[*_]{0,2}[:.\n])", re.I | re.M)
_WORD = re.compile(r"[^\W\d_]+")
_NO_REQUEST = re.compile(
    r"not (required|needed)\b|(none|n a|no|nothing)( required| needed)?$"
    r"|no (additional|further|more) (information|tests?) ((is|are) )?(required|needed)$"
)


@dataclass(frozen=True)
class ParsedReply:
    steps: tuple[str, ...]
    """All of them; the first `MAX_STEPS` are scored."""
    answer: str
    request: str
    """Empty where nothing is asked for."""
    sections: frozenset[Section]
    """The ones that the reply has, with something in them."""


class _Heading(NamedTuple):
    name: str
    rank: int
    start: int
    end: int


def read_reply(text: str, answer_heading: Literal["answer", "conclusion"] = "answer") -> ParsedReply:
    text = _without_summary(_FENCE.sub("", _plain(text)).strip())
    headings = _headings(text)
    ends = [heading.start for heading in headings[1:]] + [len(text)]
    found: dict[str, str] = {}
    # If a heading appears twice, the later section wins.
    for heading, end in zip(headings, ends, strict=False):
        if body := _trim(text[heading.end : end]):
            found[heading.name] = body
    answer = found.get(answer_heading) or found.get("answer") or found.get("conclusion", "")
    request = found.get("request", "")
    present: dict[Section, object] = {
        "reasoning": found.get("reasoning"),
        "answer": answer,
        "request": request,
    }
    return ParsedReply(
        steps=split_steps(found.get("reasoning", text[: headings[0].start] if headings else text)),
        # As in the released code, a reply with no sections is judged whole.
        answer=answer if headings else text,
        request="" if _asks_nothing(request) else request,
        sections=frozenset(name for name, body in present.items() if body),
    )


def split_steps(text: str) -> tuple[str, ...]:
    text = _plain(text).strip()
    if labels := _labels(text := _CLOSING_LABEL.sub("", text)):
        ends = [*(label.start() for label in labels[1:]), len(text)]
        parts = [text[label.end() : end] for label, end in zip(labels, ends, strict=True)]
    elif _PROSE_LABEL.match(text):
        parts = _PROSE_LABEL.split(text)
    elif len(parts := _paragraphs(text)) == 1:
        parts = text.split("\n")
    return tuple(step for part in parts if (step := _trim(part)))


def _labels(text: str) -> list[re.Match[str]]:
    """The labels that start a step. An earlier step's label in mid-line is only a reference to that step."""
    found: list[re.Match[str]] = []
    for label in _LABEL.finditer(text):
        opens_line = text[max(label.start() - 9, 0) : label.start()].rstrip(" \t").endswith("\n")
        if not found or opens_line or int(label[1]) > int(found[-1][1]):
            found.append(label)
    return found


def _headings(text: str) -> list[_Heading]:
    """The headings that divide the reply. `**Conclusion:**` under `### Reasoning` is part of a step."""
    found = []
    for match in _HEADING.finditer(text):
        marks = match["marks"] or match["inline"] or ""
        if marks.strip() != "*" and (marks or match["end"].strip()):  # not a bullet, nor a bare word
            name = next(name for name in ("reasoning", "answer", "conclusion", "request") if match[name])
            found.append(_Heading(name, 2 if "#" in marks else bool(marks), *match.span()))
    best: dict[str, int] = {}
    for heading in found:
        best[_section(heading)] = max(heading.rank, best.get(_section(heading), 0))
    return [heading for heading in found if heading.rank == best[_section(heading)]]


def _section(heading: _Heading) -> str:
    return "answer" if heading.name == "conclusion" else heading.name


def _plain(text: str) -> str:
    """Some models write no-break spaces, in headings and labels too."""
    return text.replace("\r\n", "\n").replace("\xa0", " ").replace("\u202f", " ")


def _without_summary(text: str) -> str:
    """Some gateways open a reply with a quoted summary of the model's thinking."""
    end = _SUMMARY_END.search(text) if text.startswith(">") else None
    return text[end.end() :].strip() if end else text


def _paragraphs(text: str) -> list[str]:
    lines = (line if line.strip() else "" for line in text.split("\n"))
    return "\n".join(lines).split("\n\n")


def _trim(text: str) -> str:
    """Without the blank lines and rules around it. Text with no letter or digit is nothing."""
    lines = text.split("\n")
    worded = [index for index, line in enumerate(lines) if any(map(str.isalnum, line))]
    return "\n".join(lines[worded[0] : worded[-1] + 1]).strip() if worded else ""


def _asks_nothing(request: str) -> bool:
    """The words must stand by themselves: "Biopsy: not required" leaves the rest of a list standing."""
    last_sentence = "" if "\n" in request else request.rpartition(". ")[2]
    opening, closing = (" ".join(_WORD.findall(text[:200].lower())) for text in (request, last_sentence))
    return bool(_NO_REQUEST.match(opening)) or closing == "not required"
