"""`--dry-run` on AgentClinic."""

import re


def test_the_estimate_is_of_a_visit_that_uses_every_reply(medcta, serve):
    server = serve(lambda _: "unused")
    models = ("--model", "openai/m", "--base-url", server.url, "--judge", "openai/j")
    data = ("--data", "sample", "--limit", 1)
    done = medcta("run", "eval_agentclinic", *data, *models, "--judge-base-url", server.url, "--dry-run")
    output = dict(re.findall(r"(?m)^(m|patient j|reader j) +[\d,]+ +([\d,]+) ", done.out))
    assert (output, server.requests) == ({"m": "4,000", "patient j": "3,000", "reader j": "800"}, []), (
        done.out
    )
