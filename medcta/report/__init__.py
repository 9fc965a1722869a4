"""Statistics, tables and the HTML report, made from a run's stored results alone."""

from medcta.report.summary import summary_text, write_reports

__all__ = ["summary_text", "write_reports"]
