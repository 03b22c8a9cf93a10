import gzip
import subprocess
import sys
from pathlib import Path

import orjson
import pytest

from benchmarks.faulty_worker import POISON, faulty
from tests.helpers import DATA, PNEUMONIA, form, read_lines, wardwatch, write_lines
from wardwatch.models.errors import UserError
from wardwatch.stream.replay import replay
from wardwatch.stream.scoring import Models, load_models
from wardwatch.stream.settings import Settings, load_settings

CLEAN = (DATA / "rules.events.jsonl").read_bytes()


def replayed(path):
    return replay([path], Settings(), Models()).records


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "wardwatch.cli", *map(str, arguments)]
    return {
        line.split()[-1]
        for line in subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    }


def test_help_and_a_replay_without_models_import_nothing_heavy():
    assert not {"torch", "msgspec", "kafka", "numpy"} & imported_by("--help")
    assert not {"torch", "faust", "kafka", "redis"} & imported_by("replay", DATA / "rules.events.jsonl", "--out", "out")
    assert sorted(path.stem for path in Path("out").iterdir()) == ["alerts", "cases", "diagnoses", "rejected", "risk"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.jsonl", b"\xef\xbb\xbf" + CLEAN),
        ("crlf.jsonl", CLEAN.replace(b"\n", b"\r\n")),
        ("cr.jsonl", CLEAN.replace(b"\n", b"\r")),
        ("blank.jsonl", b"\n \n" + CLEAN.replace(b"\n", b"\n\n").rstrip()),
        ("zulu.jsonl", CLEAN.replace(b":00+00:00", b"Z").replace(b"2024-03-01T", b"2024-03-01 ")),
        ("packed.jsonl.gz", gzip.compress(CLEAN)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_as_people_save_it_gives_the_clean_files_result(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert replayed(tmp_path / name) == replayed(DATA / "rules.events.jsonl")


def test_bad_lines_are_kept_with_their_place_and_the_rest_are_read(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b"Export of March\n" + b"x" * 20_000_000 + b"\n" + CLEAN)
    assert "Rejected 1: not valid JSON" in wardwatch("replay", "a.jsonl", "--out", "out")
    rejected = read_lines("out/rejected.jsonl")
    assert [(r["source"], r["input"][:6], r["input_truncated"]) for r in rejected] == [
        ("a.jsonl:1", "Export", False),
        ("a.jsonl:2", "xxxxxx", True),
    ]
    assert len(read_lines("out/cases.jsonl")) == 24
    assert "is not a file" in wardwatch("replay", "absent.jsonl", "--out", "out", fails=True)


def test_a_conflict_is_reported_and_settled_the_same_way_in_either_order(tmp_path):
    rivals = [form("admission", 0, PNEUMONIA), form("admission", 0, PNEUMONIA, ward="B")]
    one, other = (replayed(write_lines(tmp_path / "a.jsonl", order)) for order in (rivals, rivals[::-1]))
    assert one["cases"] == other["cases"]
    assert [r.reason[:17] for r in one["rejected"] + other["rejected"]] == ["event_id, version"] * 2


@pytest.mark.parametrize(
    ("others", "stale"),
    [
        ([form("visit", 500), form("lab", 501)], True),
        ([form("visit", 2, received_at=form("", 500)["time"])], True),
        ([form("visit", 24 * 365)], False),
        ([form("visit", 24 * 365, received_at=form("", 24 * 365 + 1)["time"])], False),
        ([form("visit", 24 * 365)] * 2 + [form("visit", 24 * 3650)], False),
    ],
)
def test_the_feeds_clock_makes_a_case_stale_but_a_mistyped_date_does_not(tmp_path, others, stale):
    documents = [form("admission", 0, PNEUMONIA), form("lab", 1), *(other | {"patient_id": "q"} for other in others)]
    assert replayed(write_lines(tmp_path / "a.jsonl", documents))["cases"][0].stale is stale


def test_replay_says_at_once_when_codes_come_only_at_discharge(tmp_path):
    documents = [form("admission", 0), form("discharge", 90, PNEUMONIA), form("admission", 80, patient_id="q")]
    said = wardwatch("replay", write_lines(tmp_path / "a.jsonl", documents), "--out", "out")
    assert (
        "1 of 1 admitted patients have no code yet" in said
        and "1 of 1 cases got their pneumonia code only after" in said
    )


def test_replay_scores_at_each_change_of_the_window_on_the_clock_of_receipt(tmp_path, models):
    late = form("lab", 3, text="CRP: 200 mg/L", received_at=form("", 40)["time"])
    path = write_lines(
        tmp_path / "a.jsonl", [form("discharge", 90), late, form("stay", 20), form("admission", 0, PNEUMONIA)]
    )
    (tmp_path / "wardwatch.toml").write_text("[alerts]\nthreshold = 0\nescalation_step = 1")
    assert "DEMO" in wardwatch("replay", path, "--risk-model", models[0], "--out", "out")
    assert [risk["scored_at"][:13] for risk in read_lines("out/risk.jsonl")] == ["2024-03-01T08", "2024-03-03T00"]
    assert [alert["state"] for alert in read_lines("out/alerts.jsonl")] == ["raised", "resolved"]


@pytest.mark.parametrize("name", ["cases", "risk", "alerts", "diagnoses", "rejected"])
def test_the_published_schemas_are_current(name):
    published = Path(__file__).parents[2] / "docs" / "schemas" / f"{name}.json"
    assert orjson.loads(published.read_bytes()) == orjson.loads(wardwatch("schema", name))


def test_options_win_over_variables_and_variables_over_the_file(tmp_path):
    (tmp_path / "wardwatch.toml").write_bytes(
        b'\xef\xbb\xbfbroker = "file"\r\ntimezone = "UTC"\r\nrules = "Paper"\r\n[cases]\r\ngap_days = 5'
    )
    variables = {
        "BROKER": "variable",
        "TIMEZONE": "Asia/Tokyo",
        "ICD_VERSION": "9",
        "CASES__STALE_DAYS": "3",
        "FORMS__LAB": '["Labor"]',
    }
    settings = load_settings(
        None, {"broker": "option"}, {f"WARDWATCH_{name}": value for name, value in variables.items()}
    )
    assert (settings.broker, settings.timezone, settings.rules, settings.icd_version) == (
        "option",
        "Asia/Tokyo",
        "paper",
        9,
    )
    assert (settings.cases.gap_days, settings.cases.stale_days, settings.forms) == (5, 3, {"lab": ("Labor",)})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timezon = 'UTC'", "unknown field `timezon`"),
        ("timezone = 'Mars'", "not an IANA zone"),
        ("[cases]\npneumonia_icd10 = ['J18-J12']", "neither a code nor a range"),
        ("[forms]\nlab = ['x']\nstay = ['X']", "under both lab and stay"),
        ("[alerts]\nthreshold = 50", "alerts.threshold"),
        ("[kafka]\npassword = 'SECRET'\nusername = 'u'", "go together"),
        ("broker: x", "not TOML"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    (tmp_path / "wardwatch.toml").write_text(text)
    with pytest.raises(UserError, match=message) as caught:
        load_settings()
    assert "SECRET" not in str(caught.value)


def test_a_failing_model_leaks_no_text_even_when_logging_is_the_callers_own(tmp_path, models, caplog):
    settings = Settings(risk_model=str(models[0]))
    loaded = load_models(settings)
    loaded.risk.score = faulty(loaded.risk.score)
    path = write_lines(tmp_path / "a.jsonl", [form("admission", 0, PNEUMONIA, text=f"{POISON} Jane")])
    assert replay([path], settings, loaded).records["cases"][0].not_scored_reason == "model_failed"
    assert "ValueError" in caplog.text and "Jane" not in caplog.text
