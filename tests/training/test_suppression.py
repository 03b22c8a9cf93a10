import pytest

from wardwatch.training.risk.evaluate import hidden_groups


@pytest.mark.parametrize(
    ("sizes", "hidden"),
    [
        ({"east": 30, "north": 10}, set()),
        ({"east": 30, "north": 50, "south": 1}, {"south", "east"}),
        ({"east": 30, "north": 6, "south": 4}, {"north", "south"}),
        ({"east": 3}, {"east"}),
        ({"east": 30, "north": 50, None: 1}, {"east"}),  # one patient has no tag
        ({}, set()),
    ],
)
def test_a_small_group_cannot_be_found_by_subtraction(sizes, hidden):
    groups = {name: {f"{name}{n}" for n in range(size)} for name, size in sizes.items()}
    everyone = set().union(*groups.values())
    assert hidden_groups({name: own for name, own in groups.items() if name}, everyone) == hidden
