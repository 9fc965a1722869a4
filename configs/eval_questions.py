# A table of your own questions. Name the table with --data, and the model with --model.
from mmengine.config import read_base

with read_base():
    from .datasets.questions import questions

datasets = [questions]
