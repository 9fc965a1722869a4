"""The package as pip delivers it."""

import os
import subprocess
import sys

from tests.support.runs import ROOT, start, summary

HEAVY = {"torch", "transformers", "lagent", "rapidocr", "pandas", "anthropic", "google", "submitit", "fhir"}


def imported_by(*arguments):
    process = start(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    _, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    lines = (line for line in err.splitlines() if line.startswith("import time:"))
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_help_imports_no_library():
    assert imported_by("--help").isdisjoint({*HEAVY, "pydantic", "openai", "aiohttp", "numpy", "mmengine"})


def test_a_plain_run_imports_no_extra():
    loaded = imported_by("run", "eval_medcta_step", "--model", "baseline/blind", "--data", "sample")
    assert "pydantic" in loaded
    assert loaded.isdisjoint(HEAVY)


def test_a_wheel_carries_the_configs_prompts_templates_and_samples(tmp_path):
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
    ]
    subprocess.run([*install, tmp_path / "site", ROOT], check=True, capture_output=True)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = [sys.executable, "-c", "import medcta.files as f; print(f.shipped('configs'))"]
    assert subprocess.check_output(where, env=environment, text=True).startswith(str(tmp_path / "site"))

    flags = ["--model", "baseline/reference", "--data", "sample", "--tool-server", "replay"]
    process = start("run", "eval_medcta_bench", *flags, env=environment)
    _, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    assert summary()["reference"]["medcta_e2e", "AnsAcc"] == "100.00"

    def files(folder):
        return {p.relative_to(folder) for p in folder.rglob("*") if p.is_file() and p.suffix != ".pyc"}

    assert files(ROOT / "medcta") <= files(tmp_path / "site/medcta")
    for folder in ("configs", "data"):
        assert files(ROOT / folder) == files(tmp_path / "site/medcta/_shipped" / folder)
