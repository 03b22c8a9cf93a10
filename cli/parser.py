"""Every command's options. This imports nothing heavy, so `--help` is instant."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any

OUTPUTS = ("alerts", "cases", "risk", "diagnoses", "rejected", "shadow", "audit")
DATASETS = ("montefiore", "diabetes130", "eicu", "mimic3", "mimic4", "synpuf", "dataset-k")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="wardwatch", description="Live clinical risk scoring from EHR forms on Kafka.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_live(commands)
    _add_dashboard(commands)
    _add_upkeep(commands)
    _add_files(commands)
    _add_training(commands)
    _add_model_changes(commands)
    return parser


def _positive(kind: Callable[[str], float], below: float = float("inf")) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < below:
            raise ArgumentTypeError(f"must be above 0{f' and below {below:g}' if below < float('inf') else ''}")
        return value

    return number


_COUNT, _AMOUNT, _SHARE = _positive(int), _positive(float), _positive(float, below=1)


def _command(commands: Any, name: str, run: str, summary: str, *groups: str) -> ArgumentParser:
    """An option named like a setting overrides that setting."""
    parser: ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run)
    add = parser.add_argument_group("settings").add_argument
    add("--config", type=Path, metavar="FILE", help="the settings file (default: wardwatch.toml)")
    add("--log-level", metavar="LEVEL", help="debug, info, warning or error")
    if "forms" in groups:
        add("--timezone", metavar="ZONE", help="for times without an offset, such as Europe/Berlin")
        add("--date-order", choices=("day-first", "month-first"), help="for a table's dates, such as 01/02/2024")
        add("--rules", choices=("default", "paper"), help="paper turns off the additions to the five case rules")
    if "services" in groups:
        add("--broker", metavar="HOST:PORT")
        add("--redis-url", metavar="URL")
    if "models" in groups:
        add("--risk-model", metavar="DIR")
        add("--diagnosis-model", metavar="DIR")
        add("--precision", choices=("auto", "fp32", "bf16", "int8"), help="the risk model's arithmetic")
        add("--allow-demo-models", action="store_true", default=None, help="let a worker serve demo models")
    if "models" in groups or "device" in groups:
        add("--device", help="auto, cpu, cuda or cuda:N")
    return parser


def _add_live(commands: Any) -> None:
    add = _command(commands, "demo", "live:demo", "Run the whole system on a simulated hospital.").add_argument
    add("--seconds", type=_AMOUNT, metavar="N", help="stop after streaming for this long")
    add("--no-browser", action="store_true", help="only print the dashboard's link")

    add = _command(commands, "services", "live:services", "Run a local Kafka and Redis until Ctrl-C.").add_argument
    add("--dir", type=Path, required=True, help="keeps their data; DIR/env gives their addresses once they are ready")

    add = _command(commands, "worker", "live:worker", "Run a Faust worker.", "services", "forms", "models").add_argument
    add("--no-intake", action="store_true", help="run only the models, as on a GPU host")
    add("--no-models", action="store_true", help="run only intake, whatever models the settings name")
    add("--metrics-port", type=int, metavar="PORT", help="default: the first free one from 9464")

    add = _command(
        commands, "publish", "live:publish", "Send files of events to Kafka.", "services", "forms"
    ).add_argument
    add("files", type=Path, nargs="+", metavar="FILE")
    add("--backfill", action="store_true", help="history: alert only once caught up, for patients still in hospital")
    add(
        "--shift-to-now",
        action="store_true",
        help="for trials: move each patient's times so that their last form is now",
    )
    add("--first-hours", type=_AMOUNT, metavar="N", help="for trials: stop N hours after each first admission")

    add = _command(
        commands, "tail", "live:tail", "Print an output topic as JSON lines, and follow it.", "services"
    ).add_argument
    add("output", choices=OUTPUTS)
    add("--new", action="store_true", help="skip what is already in the topic")
    add("--no-follow", action="store_true", help="stop at the topic's present end")

    add = _command(commands, "acknowledge", "upkeep:acknowledge", "Mark an alert as seen.", "services").add_argument
    add("patient", metavar="PATIENT")
    add("alert", metavar="ALERT_ID")
    add("--user", metavar="NAME", help="for the audit (default: your login name)")


def _group(commands: Any, name: str, summary: str, metavar: str = "ACTION") -> Any:
    return commands.add_parser(name, help=summary, description=summary).add_subparsers(required=True, metavar=metavar)


def _add_dashboard(commands: Any) -> None:
    add = _command(commands, "dashboard", "live:dashboard", "Serve the ward dashboard.", "services").add_argument
    add("--host", dest="dashboard.host", metavar="ADDRESS", help="default: 127.0.0.1")
    add("--port", dest="dashboard.port", type=int, metavar="PORT", help="default: 8480")

    actions = _group(commands, "access", "Say who may use the dashboard.")
    for name, summary in (("grant", "Print a new sign-in link for a user."), ("revoke", "End a user's access.")):
        _command(actions, name, f"upkeep:{name}", summary, "services").add_argument("name", metavar="NAME")
    _command(actions, "list", "upkeep:users", "List the users who have a token.", "services")


def _add_upkeep(commands: Any) -> None:
    add = _command(
        commands, "rebuild", "upkeep:rebuild", "Restore Redis from Kafka and archives.", "services", "forms"
    ).add_argument
    add(
        "archives",
        type=Path,
        nargs="*",
        metavar="ARCHIVE",
        help="files from `export`, for forms that Kafka no longer has",
    )
    add("--partial", action="store_true", help="go on although the oldest forms are gone")

    add = _command(
        commands, "export", "upkeep:export", "Write the forms in Kafka to an archive.", "services", "forms"
    ).add_argument
    add("--out", type=Path, required=True, metavar="FILE")

    _command(
        commands, "redrive", "upkeep:redrive", "Send again the rejected input that now reads well.", "services", "forms"
    )

    add = _command(
        commands, "erase", "upkeep:erase", "Remove a patient from Redis and the compacted topics.", "services"
    ).add_argument
    add("patient", metavar="PATIENT")


def _add_files(commands: Any) -> None:
    add = _command(
        commands, "replay", "files:replay", "Run the pipeline over files, with no Kafka or Redis.", "forms", "models"
    ).add_argument
    add("files", type=Path, nargs="+", metavar="FILE")
    add("--out", type=Path, required=True, metavar="DIR")

    add = _command(
        commands, "check", "files:check", "Report what files would give, sending nothing.", "forms"
    ).add_argument
    add("files", type=Path, nargs="+", metavar="FILE")

    add = _command(
        commands, "explain", "files:explain", "Show why a patient is or is not a scored case.", "forms", "services"
    ).add_argument
    add("patient", metavar="PATIENT")
    add("--events", type=Path, nargs="+", metavar="FILE", help="read these instead of Redis")

    add = _command(commands, "simulate", "files:simulate", "Write a synthetic hospital's events.").add_argument
    add("--patients", type=_COUNT, default=1000, metavar="N")
    add("--seed", type=int, default=0, metavar="S")
    add(
        "--late-signal",
        action="store_true",
        help="put all that predicts the outcome past each admission note's 512th token",
    )
    add("--out", type=Path, required=True, metavar="FILE")

    add = _command(commands, "import", "files:import_dataset", "Write a public data set as events.").add_argument
    add("dataset", choices=DATASETS)
    add("path", type=Path, metavar="PATH", help="the data set's file or folder")
    add("--tag", help="only the patients with this tag, such as Montefiore's derivation or validation")
    add("--out", type=Path, required=True, metavar="FILE")

    add = _command(commands, "schema", "files:schema", "Print the JSON Schema of an output.").add_argument
    add("output", choices=OUTPUTS)


def _add_training(commands: Any) -> None:
    models = _group(commands, "train", "Train a model from events.", "MODEL")

    def with_events(parser: ArgumentParser, required: bool = True) -> Callable[..., Any]:
        parser.add_argument("--events", type=Path, nargs="+", required=required, default=[], metavar="FILE")
        parser.add_argument("--tag", action="append", default=[], help="only the patients with this tag")
        parser.add_argument("--out", type=Path, required=True, metavar="DIR")
        return parser.add_argument

    def trainer(name: str, summary: str, needs_events: bool = True) -> Callable[..., Any]:
        add = with_events(_command(models, name, f"train:{name}", summary, "forms", "device"), needs_events)
        add("--seed", type=int)
        add("--epochs", type=_COUNT, metavar="N")
        add("--batch-size", type=_COUNT, metavar="N")
        add("--learning-rate", type=_AMOUNT, metavar="RATE")
        if name != "language":
            add(
                "--test-share",
                type=_positive(float, 0.8),
                metavar="SHARE",
                help="hold out patients, and report on them",
            )
        if name != "diagnoses":
            add("--base", metavar="NAME", help="a BERT, RoBERTa or Longformer, by hub name or folder; or `fresh`")
            add("--layers", type=_COUNT, metavar="N", help="keep only the base's first layers")
            add("--max-tokens", type=_positive(int, below=8193), metavar="N")
        return add

    add = trainer("risk", "Fine-tune the Longformer on the risk of death or ventilation.")
    add("--recipe", choices=("default", "paper", "demo"), default="default")
    add("--plain-text", dest="quantities", action="store_false", default=None, help="read numbers as word pieces")
    add("--admission-only", action="store_true", default=None, help="read the admission form alone")
    add(
        "--alert-precision", type=_SHARE, metavar="SHARE", help="set the threshold for this share of alerts to be right"
    )
    add("--alert-budget", type=_SHARE, metavar="SHARE", help="or for this share of cases to alert (default 0.2)")

    add = trainer("diagnoses", "Train GNDP to predict the next visit's diagnoses.")
    add("--labels", choices=("icd9-sections", "ccs"))
    add("--architecture", choices=("served", "paper"), default="served")
    add("--channels", type=_COUNT, nargs=6, metavar="N", help="of the six units")
    add("--without", nargs="+", choices=("partition", "attention", "fusion"), default=[], help="the paper's ablations")
    add("--ontology", type=Path, metavar="FILE", help="a site's own, instead of the packaged one")
    add(
        "--splits", type=_COUNT, default=1, metavar="N", help="repeat over this many random splits, and report the mean"
    )

    add = trainer("language", "Pretrain the Longformer on masked words.", needs_events=False)
    add(
        "--corpus",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="text with a document a line, or JSON lines with `text`",
    )

    add = with_events(_command(commands, "evaluate", "train:evaluate", "Measure models on events.", "forms", "models"))
    add(
        "--baseline-events", type=Path, nargs="+", metavar="FILE", help="train the risk baselines on these, and compare"
    )
    add("--baselines", nargs="+", choices=("tfidf", "bert", "bert-avg", "bert-rnn"), default=["tfidf"])


def _add_model_changes(commands: Any) -> None:
    actions = _group(commands, "model", "Change the models that running workers serve.")
    _command(actions, "status", "model:status", "Show the active, shadow and earlier models.", "models")

    shadow = _command(actions, "shadow", "model:shadow", "Score with a candidate too, raising nothing.", "models")
    add = shadow.add_mutually_exclusive_group(required=True).add_argument
    add("candidate", type=Path, nargs="?", metavar="DIR")
    add("--stop", action="store_true")

    summary = "Serve a candidate, unless it is worse on held-out patients."
    add = _command(actions, "promote", "model:promote", summary, "forms", "models").add_argument
    add("candidate", type=Path, metavar="DIR")
    add("--events", type=Path, nargs="+", required=True, metavar="FILE", help="patients that a model saw are left out")
    add("--tag", action="append", default=[], help="only the patients with this tag")
    add("--tolerance", type=float, default=0, metavar="X", help="accept figures that are this much worse")

    add = _command(
        actions, "rollback", "model:rollback", "Serve the model before the active one.", "models"
    ).add_argument
    add("kind", nargs="?", choices=("risk", "diagnoses"))
