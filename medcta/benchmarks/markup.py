"""An answer as it reads once its Markdown and LaTeX have been rendered."""

import re

_SYMBOLS = {
    **{
        "times": "\u00d7",
        "cdot": "\u00b7",
        "pm": "\u00b1",
        "mu": "\u03bc",
        "circ": "\u00b0",
        "degree": "\u00b0",
    },
    **{"le": "\u2264", "leq": "\u2264", "ge": "\u2265", "geq": "\u2265", "approx": "\u2248", "sim": "~"},
    **{"alpha": "\u03b1", "beta": "\u03b2", "gamma": "\u03b3", "quad": " ", "qquad": " "},
}
# In order. Each keeps what a reader would see.
_MARKS = (
    (r"!?\[([^\[\]]{0,200})\]\([^()\s]{0,500}\)", r"\1"),  # a link
    (r"\^\{?\u00b0", "\u00b0"),
    (r"</?(?:b|i|u|em|strong|mark|code|sub)>", ""),
    (r"\\(?:t|d)?frac\{([^{}]{0,40})\}\{([^{}]{0,40})\}", r"\1/\2"),
    (r"\\(?:boxed|text\w{0,3}|math\w{2,3}|emph|underline|operatorname|left|right|displaystyle)\b ?", ""),
    (r"\\[,;: ]|(?<!~)~(?!~)", " "),  # LaTeX's spaces
    (r"\\[()\[\]!]|[{}$`]", ""),
    (r"\\([%&#_])", r"\1"),
    (r"(?<!\d)\*|\*(?!\d)|(?<![^\W_])_|_(?![^\W_])", ""),  # emphasis, but not 2*3 or snake_case
)


def without_markup(text: str) -> str:
    text = re.sub(r"\\([a-z]{2,6})(?![a-z])", lambda found: _SYMBOLS.get(found[1], found[0]), text)
    for pattern, kept in _MARKS:
        text = re.sub(pattern, kept, text)
    return text
