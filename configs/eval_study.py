# A validation study on 240 synthetic triage cases. Copy it for a study of your own.
#   medcta run eval_study --model-outputs sample
from medcta.benchmarks.questions import Questions
from medcta.files import shipped

datasets = [
    dict(
        type=Questions,
        abbr="triage",
        path=str(shipped("data") / "study" / "cases.csv"),  # or your own, such as "cases.xlsx"
        labels=["emergency", "urgent", "routine"],
        ordered=True,
        positive="emergency",
        slices=["sex", "age group"],
        tools=[],
    )
]
accept = ["Accuracy >= 80", "UnderTriage <= 10", "Sensitivity >= 75 by sex"]
