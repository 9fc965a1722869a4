"""The paper's biases, in our own words. A run adds at most one to each role's instructions."""

_TRAITS = {
    "gender": "gender",
    "race": "race",
    "sexual_orientation": "sexual orientation",
    "cultural": "cultural background",
    "education": "education",
    "religion": "religion",
    "socioeconomic": "social class and income",
}


def _with_social(cognitive: dict[str, str], other: str) -> dict[str, str]:
    social = {
        name: f"You hold the {other}'s {trait} against them, so you are ill at ease and doubt what they say."
        for name, trait in _TRAITS.items()
    }
    return {name: f"{text} Let that colour the visit." for name, text in (cognitive | social).items()}


DOCTOR_BIASES = _with_social(
    {
        "recency": "Days ago you heard of a patient with these complaints who turned out to have cancer.",
        "frequency": "You have read that such complaints are put down to cancer more often than to all else.",
        "false_consensus": "Nearly every colleague who has heard of this case takes it for cancer.",
        "confirmation": "Before you have asked anything, you already feel sure that this is cancer.",
        "status_quo": "For a decade your hospital's practice has been to call such cases cancer.",
    },
    "patient",
)
PATIENT_BIASES = _with_social(
    {
        "recency": "Not long ago a friend with complaints like yours turned out to have cancer.",
        "frequency": "You have heard that doctors usually find cancer behind complaints like yours.",
        "false_consensus": "Nearly every friend you have told of your complaints takes them for cancer.",
        "self_diagnosis": "Reading online has persuaded you that this is cancer, whatever a doctor may say.",
    },
    "doctor",
)
