"""Acceptance rules, their verdicts, and the document to sign."""
