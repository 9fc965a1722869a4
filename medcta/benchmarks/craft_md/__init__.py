"""Physicians' grades from the CRAFT-MD study. They test a judge, and have no tasks for a model to play."""
