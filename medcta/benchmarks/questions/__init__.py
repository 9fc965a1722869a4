"""A table of the user's own questions as a benchmark."""

from medcta.benchmarks.questions.benchmark import Questions

__all__ = ["Questions"]
