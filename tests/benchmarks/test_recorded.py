"""Every kind of agent sends the recorded requests to the byte, and gets the recorded scores.

A resumed run finds its replies by their requests, so a change here makes stored runs pay again.
recorded.json.xz holds `unruly.hashes` and `unruly.scores` of this run.
"""

import json
import lzma
from pathlib import Path

import medcta
from tests.support import unruly


def test_requests_and_scores_are_as_recorded(serve):
    recorded = json.loads(lzma.decompress(Path(__file__).with_name("recorded.json.xz").read_bytes()))
    server = serve(unruly.script)
    run = medcta.run(unruly.config(server.url, limit=4), progress=False)
    assert unruly.hashes(server.requests) == recorded["requests"]
    scores = unruly.scores(run)  # it may have metrics that are newer than the record
    assert {name: scores.get(name) for name in recorded["scores"]} == recorded["scores"]
