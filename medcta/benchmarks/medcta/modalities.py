"""Whether a task's own words contradict its `modality` label."""

import re

from medcta.benchmarks.medcta.tasks import MedCTATask

_MARK = " (contradicted)"
_NAMES = {
    "CT": r"(?-i:\b(?:HR|CE|CB)?CTA?\b)|compute\w+ (?:axial )?tomogra",
    "MRI": r"(?-i:\bMR[IA]?\b|FLAIR)|magnetic resonance|\bT[12][- ]weighted",
    "X-ray": r"\bx[- ]?rays?\b|radiographs?\b|mammogra",
    "ultrasound": r"ultraso|sonogra|echocardiogra",
    "histopathology": r"histolog|histopath|\bH&E\b|ha?ematoxylin|microscop|micrograph",
    "ophthalmology": r"\bfund(?:us (?:photo|image)|oscop)|\bretina|(?-i:\bOCT\b)|optical coherence",
    "dermoscopy": r"derm(?:at)?oscop",
}
_ALSO_LABELS = {
    "chart / plot": r"\b(?:chart|plot|graph|curve|diagram|histogram)s?\b",
    "gross specimen": r"\bgross|macroscop|specimen",
}
"""These words can confirm a task's label, but are too common to contradict another label."""
_BY_LABEL = {name.casefold(): pattern for name, pattern in (_NAMES | _ALSO_LABELS).items()}


def contradiction(task: MedCTATask) -> str | None:
    """A label is contradicted if the task never names that modality, and names another.

    The task's words are its question, its answer and what the tools said of its image.
    """
    label = "".join(task.slices.get("modality", ())).removesuffix(_MARK)
    if not (own := _BY_LABEL.get(label.casefold())):
        return None
    seen = (
        observation.text
        for turn in task.reference
        for call, observation in zip(turn.move.calls if turn.move else (), turn.observations, strict=False)
        if call.name != "GoogleSearch"
    )
    text = "\n".join([task.question, task.answer or "", *seen])
    if re.search(own, text, re.I):
        return None
    others = [name for name, pattern in _NAMES.items() if re.search(pattern, text, re.I)]
    return f"is labelled {label}, but speaks only of {' and '.join(others)}" if others else None


def mark_contradiction(task: MedCTATask) -> MedCTATask:
    """Such a task is reported in a group of its own, such as "CT (contradicted)"."""
    if not contradiction(task):
        return task
    return task.model_copy(
        update={"slices": task.slices | {"modality": [task.slices["modality"][0] + _MARK]}}
    )
