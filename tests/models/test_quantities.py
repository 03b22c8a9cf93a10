from random import Random

import pytest

from wardwatch.models.longformer.quantities import QuantityTable, find_numbers


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CRP 14.9", [("crp", 14.9)]),
        ("CRP: 14,9 mg/dL", [("crp", 14.9)]),
        ("crp=14.9mg/dl Sodium=135", [("crp", 14.9), ("sodium", 135)]),
        ("CRP14.9", [("crp", 14.9)]),
        ("The CRP level was elevated at 14.9.", [("crp", 14.9)]),
        ("Sodium (mmol/L): 135", [("sodium", 135)]),
        ("Temperature (°C) 38.5", [("temperature", 38.5)]),
        ("Sodium | 135 | mmol/L", [("sodium", 135)]),
        ("Platelets [x10^9/L]\t205", [("platelets", 205)]),
        ("Febrile (CRP 14.9)", [("crp", 14.9)]),
        ("Interleukin 6 was 324", [("interleukin", 6), ("interleukin#", 324)]),
        ("Sodium:\n135", [("sodium", 135)]),
        ("BP 120/80", [("bp", 120), ("bp/", 80)]),
        ("Troponin <0.01", [("troponin", 0.00999)]),
        ("Ferritin 1,185", [("ferritin", 1185)]),
        ("INR 1,185; platelets 1.250,5", [("inr", 1.185), ("platelets", 1250.5)]),
        ("Troponin 0,012", [("troponin", 0.012)]),
        ("Base excess -3.5", [("excess", -3.5)]),
        ("Na-135", [("na", 135)]),
        ("SpO2 91%, IL-6 324, HbA1c 7", [("spo2", 91), ("il-6", 324), ("hba1c", 7)]),
        ("WBC 5.6 x10^9/L", [("wbc", 5.6)]),
        ("Seen 2024-03-01 at 08:30 and on 1.3.2024", []),
    ],
)
def test_numbers_are_found_and_named_in_any_layout(text, expected):
    assert [(n.context[0], pytest.approx(n.value)) for n in find_numbers(text)] == expected


@pytest.fixture(scope="module")
def table():
    random = Random(0)
    return QuantityTable.fit(
        f"A {random.randint(20, 95)}-year-old. Arterial pressure {random.gauss(85, 10):.0f}, "
        f"airway pressure {random.gauss(20, 3):.0f}. Temperature {random.gauss(37, 1):.3f}. "
        f"Smith{number % 50 or ''} {number}."
        for number in range(300)
    )


def test_a_value_is_placed_among_its_names_values(table):
    low, usual, high = (table.read(f"arterial pressure: {value}")[0].score for value in (65, 85, 500))
    assert low == pytest.approx(-2, abs=0.3) and usual == pytest.approx(0, abs=0.2) and 2 < high < 3


def test_a_name_grows_only_where_that_changes_the_values(table):
    assert table.read("arterial pressure 50")[0].name != table.read("airway pressure 50")[0].name
    assert table.read("rectal temperature 38")[0].name == table.read("Temperature 38")[0].name
    assert table.read("This 90 year old")[0].score > 1


def test_three_digits_after_a_comma_are_read_the_way_that_fits_the_name(table):
    assert table.read("Temperature 36,889")[0].score == table.read("Temperature 36.889")[0].score


def test_unseen_and_rare_names_stay_text_and_out_of_the_bundle(table):
    assert table.read("Lactate 4.0") == []
    assert "smith" not in table.to_json()
    assert QuantityTable.from_json(table.to_json()).read("Temperature 39") == table.read("Temperature 39")


@pytest.mark.parametrize(
    "layout", ["aspartate aminotransferase {} U/L; alanine aminotransferase {} U/L", "{} U/L AST, {} U/L ALT"]
)
def test_two_labs_with_like_values_keep_their_own_names(layout):
    table = QuantityTable.fit(layout.format(n, n + 1) for n in range(50))
    assert len({quantity.name for quantity in table.read(layout.format(20, 20))}) == 2
