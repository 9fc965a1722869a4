import pytest


@pytest.fixture
def check(medcta, serve):
    """`check(flags..., name=script)` runs `medcta judge-check` with scripted judges over HTTP."""

    def run(*flags, **scripts):
        run.server = serve(lambda body: scripts[body["model"]](body))
        judges = [f"--judge=openai/{name}" for name in scripts]
        return medcta("judge-check", *flags, *judges, "--judge-base-url", run.server.url)

    return run
