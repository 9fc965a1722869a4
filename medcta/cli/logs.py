"""Temporary: import these from medcta.logs."""

from medcta.logs import logging_to_file, logging_to_terminal, printable

__all__ = ["logging_to_file", "logging_to_terminal", "printable"]
