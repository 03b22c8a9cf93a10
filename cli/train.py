"""Commands that train and measure models."""

import json
from argparse import Namespace
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from wardwatch.models.bundle import Bundle, check_destination, save_bundle
from wardwatch.models.device import choose_device
from wardwatch.stream.settings import Settings
from wardwatch.training.histories import read_patients


def _with_options(recipe: Any, options: Namespace, *skipped: str) -> Any:
    """An option named like a field of the recipe overrides it."""
    given = {field.name: getattr(options, field.name, None) for field in fields(recipe) if field.name not in skipped}
    return replace(recipe, **{name: value for name, value in given.items() if value is not None})


def _checkpoint(options: Namespace) -> Path:
    folder = options.out.resolve()
    return folder.with_name(f"{folder.name}.checkpoint")


def _save(bundle: Bundle, options: Namespace) -> None:
    save_bundle(bundle, options.out)
    _checkpoint(options).unlink(missing_ok=True)
    print(json.dumps({name: part for name, part in bundle.training.items() if name != "recipe"}, indent=2))
    print(f"Saved {bundle.version} to {options.out}.")


def risk(options: Namespace, settings: Settings) -> None:
    from wardwatch.training.risk.examples import build_cohort
    from wardwatch.training.risk.recipes import named_recipe
    from wardwatch.training.risk.train import train_risk

    check_destination(options.out)
    device = choose_device(settings.device)
    recipe = _with_options(named_recipe(options.recipe, device.type == "cuda"), options)
    cohort = build_cohort(
        read_patients(options.events, settings, options.tag), settings.case_rules, recipe.admission_only
    )
    _save(train_risk(cohort, recipe, device, _checkpoint(options), demo=options.recipe == "demo"), options)


def diagnoses(options: Namespace, settings: Settings) -> None:
    from wardwatch.models.gndp.ontology import Ontology
    from wardwatch.training.diagnoses.examples import read_histories
    from wardwatch.training.diagnoses.train import PAPER_RECIPE, Recipe, train_diagnoses

    check_destination(options.out)
    device, ontology = choose_device(settings.device), Ontology.load(options.ontology)
    recipe = _with_options(PAPER_RECIPE if options.architecture == "paper" else Recipe(), options, "architecture")
    changes = dict.fromkeys(options.without, False) | {
        "channels": tuple(options.channels or recipe.architecture.channels)
    }
    recipe = replace(recipe, architecture=replace(recipe.architecture, **changes))
    histories = read_histories(read_patients(options.events, settings, options.tag), settings.case_rules)
    bundles = [
        train_diagnoses(histories, replace(recipe, seed=recipe.seed + n), ontology, device)
        for n in range(options.splits)
    ]
    if options.splits > 1:  # the first split's model is the one kept, so that test results choose nothing
        part = "test" if recipe.test_share else "validation"
        results = [bundle.training[part] for bundle in bundles]
        bundles[0].training[f"{part}, mean of {options.splits} splits"] = {
            name: {k: float(np.mean([result[name][k] for result in results])) for k in results[0][name]}
            for name in ("accuracy", "precision")
        }
    _save(bundles[0], options)


def language(options: Namespace, settings: Settings) -> None:
    from wardwatch.training.language import Recipe, read_documents, train_language

    check_destination(options.out)
    device = choose_device(settings.device)
    patients = read_patients(options.events, settings, options.tag) if options.events else {}
    recipe = _with_options(Recipe.for_device(device), options)
    _save(train_language(read_documents(patients, options.corpus), recipe, device, _checkpoint(options)), options)


def evaluate(options: Namespace, settings: Settings) -> None:
    from wardwatch.training.evaluation import evaluate_models
    from wardwatch.training.report import write_report

    options.out.mkdir(parents=True, exist_ok=True)
    baseline_patients = read_patients(options.baseline_events, settings) if options.baseline_events else None
    results = evaluate_models(
        read_patients(options.events, settings, options.tag), settings, baseline_patients, options.baselines
    )
    print(write_report(results, options.out))
