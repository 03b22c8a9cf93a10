"""Named settings for training the risk model."""

from dataclasses import dataclass

SMALL_BASE = "sentence-transformers/all-MiniLM-L6-v2"
PAPER_BASE = "google-bert/bert-base-uncased"
FRESH_BASE = "fresh"


@dataclass(frozen=True)
class Recipe:
    base: str = SMALL_BASE
    layers: int | None = None  # keep only the base's first layers
    max_tokens: int = 8192
    epochs: int = 3
    batch_size: int = 16
    learning_rate: float = 5e-5
    new_parts_rate: float = 1e-3  # for the head and the quantities' embeddings, which start untrained
    warmup: float = 0.1
    weight_decay: float = 0.01
    quantities: bool = True  # read numbers as quantities, and add the direct path
    train_embeddings: bool = False
    admission_only: bool = False
    validation_share: float = 0.15
    test_share: float = 0.0  # of patients, kept from training and validation alike
    alert_precision: float | None = None
    alert_budget: float = 0.2  # the share of admissions that may alert, when no precision is stated
    seed: int = 0


# Plain text, three epochs in batches of six, and a rate that falls from 1e-5 to 0.
PAPER = Recipe(
    PAPER_BASE, batch_size=6, learning_rate=1e-5, new_parts_rate=1e-5, warmup=0, quantities=False, train_embeddings=True
)
DEMO = Recipe(layers=2, epochs=1, learning_rate=1e-4, validation_share=0.25)


def named_recipe(name: str, on_gpu: bool) -> Recipe:
    default = Recipe(PAPER_BASE, learning_rate=2e-5) if on_gpu else Recipe()
    return {"default": default, "paper": PAPER, "demo": DEMO}[name]
