"""The two markers of the text protocol, read exactly as the original does or tolerantly."""

import re

DIAGNOSIS, TEST = "DIAGNOSIS READY", "REQUEST TEST"
_COLON = r"[*_` ]{0,6}:"
_LINE_START = r"^[#>*_`\d. -]{0,12}"
# In other letter case a marker needs its colon or a line to itself: "I have no diagnosis ready" is a remark.
_DIAGNOSIS = re.compile(
    rf"(?-i:DIAGNOSIS[ _-]READY)|diagnosis[ _-](?:is )?ready{_COLON}"
    rf"|{_LINE_START}(?:(?:final )?diagnosis{_COLON}|diagnosis[ _-]ready[*_` ]{{0,6}}(?:$|[-\u2013\u2014]))",
    re.I | re.M,
)
_TEST = re.compile(
    rf"(?-i:REQUEST[ _-]TEST)|(?:request(?:ing)?[ _-](?:a )?tests?|test request){_COLON}", re.I
)
_WRAPPING = " \t\n:*_`\"'.-\u2013\u2014"


def gives_diagnosis(reply: str, *, tolerant: bool) -> bool:
    return bool(_DIAGNOSIS.search(reply)) if tolerant else DIAGNOSIS in reply


def asks_for_test(reply: str, *, tolerant: bool) -> bool:
    return bool(_TEST.search(reply)) if tolerant else TEST in reply


def stated_diagnosis(reply: str) -> str:
    """What follows the first marker, or what precedes it if nothing does. With no marker, the whole reply."""
    before, *after = _DIAGNOSIS.split(reply, maxsplit=1)
    return "".join(after).strip(_WRAPPING) or before.strip(_WRAPPING)
