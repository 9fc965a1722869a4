from medcta.benchmarks.questions import Questions

# Name the table with --data, or with `path`.
questions = dict(type=Questions, abbr="questions")
