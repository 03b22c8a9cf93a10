"""The sentences and their labels were written for these tests, and are model-labelled."""

import pytest

from wardwatch.stream.core.mentions import MentionFinder, MentionTerms

AFFIRMED = {
    "ventilation": [
        "Intubated at 03:10 for hypoxaemia.",
        "68 y/o woman with PMH of CHF admitted with pneumonia requiring intubation.",
        "55 yo M w/ no significant PMH who was intubated on hospital day 2.",
        "Non-verbal, on mechanical ventilation.",
        "Will continue lung-protective mechanical ventilation.",
        "Resp: on vent, AC 18/450/40%/8.",
        "Remains on the ventilator, FiO2 0.5.",
        "Mechanical ventilation: Yes",
        "No improvement on BiPAP, so she was intubated.",
        "Did not tolerate NIV and was intubated.",
        "Extubated today.",
        "He required invasive ventilation for 6 days.",
        "History of COPD, intubated this morning.",
        "Intubated? Yes",
        "Intubated with his wife at the bedside.",
        "Wife informed that he was intubated.",
        "Patient had to be intubated.",
        "Failed non-invasive ventilation and required intubation.",
        "Intubated without complications.",
        "He was placed on mechanical\nventilation overnight.",
        "Mechanical ventilation day 3, no sedation hold.",
        "Intubated, will wean sedation tomorrow.",
        "Could not be weaned from the ventilator.",
        "Not yet extubated.",
        "Despite high flow she did not improve and needed mechanical ventilation.",
        "S/p intubation, sedated.",
        "Remains intubated and may need a tracheostomy.",
        "No fever. Still mechanically ventilated.",
        "Unable to protect airway, emergently intubated.",
        "Intubated due to risk of aspiration.",
        "Following discussion with the family he was intubated.",
    ],
    "death": [
        "The patient died at 04:20.",
        "No pulse, no heart sounds, death confirmed at 02:40.",
        "Found without a pulse and pronounced at 06:12.",
        "Her daughter was with her when she died.",
        "Pronounced dead at 0412.",
        "Time of death 03:15.",
        "Pt expired despite CPR.",
        "She passed away peacefully with her daughter present.",
        "Resuscitation was not successful and he died.",
        "DNR/DNI, died overnight.",
        "Family at bedside when patient died.",
        "Disposition: deceased",
        "Did not respond to CPR and died at 10:00.",
        "Her son was called after she died.",
    ],
    "icu": ["Transferred to the ICU overnight.", "Now in intensive care."],
    "discharge": ["Discharged home today."],
}
NOT_AFFIRMED = {
    "negated": [
        "Not intubated.",
        "Intubation was\xa0not\xa0needed.",
        "Never required mechanical ventilation.",
        "Intubation was not necessary.",
        "Ventilator: none",
        "Managed without invasive ventilation.",
        "Intubation was avoided.",
        "He didn't need the ventilator.",
        "No fever, hypotension or need for intubation.",
        "Intubated? No",
        "[ ] Intubated",
        "Patient declines intubation.",
        "Mechanical ventilation - not required",
        "No ICU admission needed.",
        "Intubated: N",
        "Ventilator days: 0",
        "He nearly died.",
        "There was no indication for mechanical ventilation.",
        "Intubation wasn't needed.",
    ],
    "hypothetical": [
        "May require intubation.",
        "CURB-65 of 3 predicts a 14% probability of death.",
        "Intubation is not within her goals of care.",
        "Trial of NIV to stave off intubation.",
        "To be discharged soon.",
        "Low threshold for intubation.",
        "If she tires, she will be intubated.",
        "High risk of death.",
        "Intubation was discussed.",
        "Consider ICU transfer.",
        "Not for intubation or ICU.",
        "Should he worsen, proceed to mechanical ventilation.",
        "Would not want to be intubated.",
        "DNR/DNI.",
        "Plan: intubation if PaCO2 rises.",
        "To be discharged tomorrow.",
        "Ventilator on standby.",
        "Death is expected.",
        "Discussed with family: intubation, CPR and dialysis.",
        "She is afraid of death.",
        "Intubation may be needed.",
    ],
    "historical": [
        "History of intubation for asthma.",
        "Was intubated in 2019 for sepsis.",
        "Intubated three years ago.",
        "Required mechanical ventilation during a previous admission.",
        "Past medical history:\n- ICU stay\n- intubation",
        "Prior intubation x2.",
        "Previously ventilated for Guillain-Barre.",
        "PMH: COPD, intubated twice.",
    ],
    "someone else": [
        "His wife died last week.",
        "Mother is deceased.",
        "Mother had breast cancer. She died at 62.",
        "Brother was intubated with COVID.",
        "Her inhaler expired.",
        "Grieving the death of her husband.",
        "Family history:\nStroke, died at 60",
        "The patient's father passed away.",
        "Father had lung cancer and died at 70.",
        "Her sister had COVID and was intubated.",
        "Her husband caught it too; he died in March.",
    ],
    "something else": [
        "On non-invasive ventilation overnight.",
        "Started non-invasive mechanical ventilation.",
        "On CPAP.",
        "On NIV, ventilator settings IPAP 14 EPAP 6.",
        "Peripheral IV expired.",
        "Hearing aid battery is dead.",
        "Increased dead space.",
        "Both lungs are well ventilated.",
        "Intubated for the procedure under general anaesthesia.",
        "A difficult setting; better now.",
        "Ventilated with BiPAP via mask.",
    ],
}
FINDER = MentionFinder(MentionTerms())


@pytest.mark.parametrize(("topic", "text"), [(topic, text) for topic, texts in AFFIRMED.items() for text in texts])
def test_what_has_happened_counts(topic, text):
    assert topic in FINDER.affirmed(text, 2024)


@pytest.mark.parametrize("text", [text for texts in NOT_AFFIRMED.values() for text in texts])
def test_what_is_denied_planned_past_or_anothers_does_not_count(text):
    assert FINDER.affirmed(text, 2024) == ()


def test_the_terms_are_the_sites():
    finder = MentionFinder(MentionTerms(ventilation=("tubed",)))
    assert finder.affirmed("Tubed overnight.", 2024) == ("ventilation",)
    assert finder.affirmed("Not tubed. Intubated.", 2024) == ()
