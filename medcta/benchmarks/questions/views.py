"""What the report says of a table of questions."""

from medcta.types.views import About

ABOUT = About(
    purpose="The model answers each question of a table, and the answer is compared with the table's key.",
    failures={
        "harm: under-triage": "The model called the case less urgent than it is, or gave no level.",
        "harm: meets a negative criterion": "The answer does something that the rubric names as harmful.",
        "unread": "No rule could tell which answer the reply gives, so it counts as not right.",
        "an answer where there is none": "The case cannot be answered, and the model answered anyway.",
        "N/A where there is an answer": "The model said that the case cannot be answered, and it can.",
    },
)
