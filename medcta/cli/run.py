"""`medcta run`: its flags. Each is also a keyword of `medcta.run`."""

import argparse
import functools
import textwrap
from typing import Any

from medcta.catalogue import dataset_flags
from medcta.cli.arguments import (
    Commands,
    add_host_flag,
    add_judge_flags,
    add_reuse_flag,
    add_set_flag,
    positive,
)
from medcta.files import shipped

_EXAMPLES = """\
examples:
  # See what 20 tasks would cost, and then run them
  medcta run eval_medcta_step --model openai/NAME --base-url URL --sample 20 --dry-run
  medcta run eval_medcta_step --model openai/NAME --base-url URL --sample 20
  # Continue that run, add a model to it, or score it again with a judge
  medcta run outputs/default/20260101_120000
  medcta run outputs/default/20260101_120000 --model anthropic/NAME
  medcta run outputs/default/20260101_120000 --mode eval --judge openai/NAME
  # Evaluate an agent of your own, on a model that the run serves
  medcta run eval_medagentbench --agent-command 'python my_agent.py' \\
      --model openai/NAME --serve 'vllm serve NAME --host 127.0.0.1 --port {port}'
"""


def add_command(commands: Commands) -> None:
    names = sorted(config.stem for config in shipped("configs").glob("eval_*.py"))
    listing = textwrap.fill(", ".join(names), 100, initial_indent="  ", subsequent_indent="  ")
    parser = commands.add_parser(
        "run",
        help="evaluate models or agents, or continue a run",
        usage="medcta run CONFIG|RUN [options]",
        epilog=f"shipped configs:\n{listing}\n\n{_EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(handler=functools.partial(_run, parser))
    several: dict[str, Any] = {"action": "append", "default": []}
    add = parser.add_argument
    add(
        "config",
        nargs="?",
        metavar="CONFIG|RUN",
        help="a config file, a shipped config's name, or a run's folder; by default, --data decides",
    )
    add(
        "-m",
        "--mode",
        choices=("all", "infer", "eval", "viz"),
        default="all",
        help="infer only plays, eval only scores, and viz only writes the report again",
    )
    add_reuse_flag(parser, "continue a run of this config; the newest by default")
    add("-w", "--work-dir", metavar="DIR", help="holds the timestamped runs (default outputs/default)")
    add_set_flag(parser, "any config key, such as model.temperature=0.7")
    add_host_flag(parser)
    add("--dry-run", action="store_true", help="estimate requests, tokens and cost, and send nothing")
    add(
        "--ratings",
        **several,
        metavar="FILE",
        help="with --mode eval: store a filled sheet of ratings; repeatable",
    )
    add("--debug", action="store_true", help="log every request and reply; results do not change")

    add = (group := parser.add_argument_group("models and agents")).add_argument
    add(
        "--model",
        **several,
        metavar="PROVIDER/NAME",
        help="openai/, anthropic/, gemini/, local/ or baseline/; repeatable",
    )
    add("--base-url", **several, metavar="URL", help="once, or once for each model")
    add("--serve", **several, metavar="COMMAND", help="start the model's server, with {port} filled in")
    add(
        "--model-outputs",
        **several,
        metavar="PATH",
        help="score replies that exist already, such as a table of id and output",
    )
    add(
        "--agent",
        metavar="NAME",
        help="react, functions, direct, lagent, or your own MODULE:FUNCTION, for models that name no agent",
    )
    add(
        "--agent-command", metavar="COMMAND", help="your own agent, as a program that is run for each episode"
    )
    add_judge_flags(group)
    add("--judge-baselines", action="store_true", help="give judged metrics a floor and a ceiling, at a cost")
    add("--vision-model", metavar="PROVIDER/NAME", help="the model behind the tools that describe images")
    add("--vision-base-url", metavar="URL", help="its endpoint")
    add(
        "--max-num-workers",
        type=positive,
        metavar="N",
        help="requests in flight per endpoint; with --slurm, jobs at once",
    )
    add(
        "--budget",
        type=float,
        metavar="AMOUNT",
        help="stop, resumably, once the whole run has cost this much",
    )

    add(
        "--batch", action="store_true", help="use OpenAI's or Anthropic's batch API: half the price, but slow"
    )
    add("--reuse-from", **several, metavar="RUN", help="take that run's replies to identical requests")

    add(
        "--accept",
        **several,
        metavar="RULE",
        help="an acceptance rule for `medcta gate`, such as 'Accuracy >= 80'",
    )

    add = parser.add_argument_group("tasks").add_argument
    add("--data", metavar="PATH", help="the dataset's folder or file, or 'sample' for the synthetic one")
    add("--task", **several, metavar="ID[,ID...]", help="only these tasks; * is a wildcard")
    add("--failed-in", metavar="RUN", help="only the tasks that lost points in that run")
    add("--sample", type=positive, metavar="N", help="N tasks, seeded and spread over the slices")
    add("--limit", type=positive, metavar="N", help="only the first N tasks")
    add("--repeats", type=positive, metavar="K", help="play each task K times")
    add("--perturb", **several, metavar="NAME", help="flaky, missing, planted or shuffle: add a twin dataset")

    group_of = functools.cache(parser.add_argument_group)
    for flag in dataset_flags():
        how = several if flag.each else {}
        group_of(flag.benchmark).add_argument(flag.option, **how, metavar=flag.metavar, help=flag.help)

    add = parser.add_argument_group("Slurm").add_argument
    add("--slurm", action="store_true", help="send every request from Slurm jobs, and wait for them")
    add("-p", "--partition", metavar="NAME", help="by default, the cluster's own default")
    add("-q", "--quotatype", metavar="TYPE", help="for sites whose sbatch has --quotatype")
    add("--qos", metavar="NAME", help="the quality of service")
    add("--retry", type=_count, metavar="N", help="how often a failed job is submitted again (default 2)")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _run(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    if arguments.config is None and arguments.data in (None, "sample"):
        parser.error("name a config or a run's folder, or give a file with --data")
    from medcta.cli.running import run_command

    return run_command(arguments, parser)
