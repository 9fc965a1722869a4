"""Agents written for lagent or for the original MedCTA code, and the steps that they record."""
