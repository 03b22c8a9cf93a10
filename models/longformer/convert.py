"""Starting points: a BERT or RoBERTa converted as the paper does, a Longformer as it is, or one of our bundles."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

from wardwatch.models.bundle import MANIFEST, Bundle, load_bundle
from wardwatch.models.errors import UserError
from wardwatch.models.longformer.network import LanguageModel, Shape

POSITIONS = 8192
WINDOW = 512

# Our names for the parts of a layer, and transformers'.
LAYER_PARTS = {
    "mix": "attention.output.dense",
    "mix_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "down_norm": "output.LayerNorm",
}
_HEAD_PARTS = {
    "transform": r"(cls\.predictions\.transform|lm_head)\.dense",
    "norm": r"cls\.predictions\.transform\.LayerNorm|lm_head\.layer_norm",
    "": r"cls\.predictions|lm_head",
}


@dataclass
class Base:
    model: LanguageModel
    tokenizer: Tokenizer

    def to_bundle(self, training: dict[str, Any]) -> Bundle:
        config = {"shape": asdict(self.model.encoder.shape)}
        return Bundle(
            "language", config, self.model.state_dict(), {"tokenizer.json": self.tokenizer.to_str()}, training
        )

    def keep_layers(self, count: int) -> None:
        encoder = self.model.encoder
        encoder.layers = encoder.layers[:count]
        encoder.shape = replace(encoder.shape, windows=encoder.shape.windows[:count])


def read_shape(config: dict[str, Any]) -> Shape:
    return Shape(**config["shape"] | {"windows": tuple(config["shape"]["windows"])})


def load_base(name: str) -> Base:
    """`name` is a folder or a name on the Hugging Face hub."""
    if (Path(name) / MANIFEST).exists():
        bundle = load_bundle(Path(name), "language")
        model = LanguageModel(read_shape(bundle.config))
        model.load_state_dict(bundle.weights)
        return Base(model, Tokenizer.from_str(bundle.files["tokenizer.json"]))
    import transformers  # it takes seconds to import, and serving never needs it

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        source = transformers.AutoModelForMaskedLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot load the base model {name}: {str(error).splitlines()[0]}") from None
    return convert(source, tokenizer)


def fresh_base(texts: Iterable[str], hidden: int = 128, layers: int = 2, vocabulary: int = 8000) -> Base:
    """An untrained BERT with word pieces learnt from `texts`, for a machine that has no pretrained one."""
    import transformers

    tokenizer = transformers.BertTokenizer().train_new_from_iterator(texts, vocabulary, show_progress=False)
    sizes = {"hidden_size": hidden, "intermediate_size": 4 * hidden, "num_attention_heads": max(1, hidden // 32)}
    config = transformers.BertConfig(vocab_size=len(tokenizer), num_hidden_layers=layers, **sizes)
    return convert(transformers.BertForMaskedLM(config), tokenizer)


def convert(source: Any, tokenizer: Any, window: int = WINDOW) -> Base:
    """Position embeddings are tiled to 8,192, and global attention starts as a copy of local attention."""
    config = source.config
    if config.model_type not in ("bert", "roberta", "xlm-roberta", "camembert", "longformer"):
        raise UserError(f"the base model is a {config.model_type}; it must be a BERT, a RoBERTa or a Longformer")
    if config.hidden_act != "gelu" or getattr(config, "position_embedding_type", "absolute") != "absolute":
        raise UserError("the base model must use GELU and absolute positions, as BERT does")
    windows = getattr(config, "attention_window", window)
    shape = Shape(
        config.vocab_size,
        config.hidden_size,
        config.num_attention_heads,
        config.intermediate_size,
        tuple([windows] * config.num_hidden_layers if isinstance(windows, int) else windows),
        POSITIONS,
        config.layer_norm_eps,
        tokenizer.cls_token_id,
        tokenizer.sep_token_id,
        tokenizer.mask_token_id,
    )
    theirs = source.base_model.state_dict()
    # All but BERT keep the rows up to the padding id for padding. Every token here has token type 0.
    positions = theirs["embeddings.position_embeddings.weight"]
    positions = positions[0 if config.model_type == "bert" else config.pad_token_id + 1 :]
    positions = positions + theirs["embeddings.token_type_embeddings.weight"][0]
    ours = {
        "encoder.words.weight": theirs["embeddings.word_embeddings.weight"],
        "encoder.positions.weight": positions[torch.arange(POSITIONS) % len(positions)],
        "encoder.norm.weight": theirs["embeddings.LayerNorm.weight"],
        "encoder.norm.bias": theirs["embeddings.LayerNorm.bias"],
    }
    for index in range(config.num_hidden_layers):
        ours |= {f"encoder.layers.{index}.{name}": value for name, value in _layer(theirs, index).items()}
    for name, value in source.state_dict().items():
        module, _, parameter = name.rpartition(".")
        for part, pattern in _HEAD_PARTS.items():
            if re.fullmatch(pattern, module):
                ours[f"{part}.{parameter}".lstrip(".")] = value
    model = LanguageModel(shape)
    model.load_state_dict(ours)
    return Base(model, Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()))


def _layer(theirs: dict[str, Tensor], index: int) -> dict[str, Tensor]:
    ours = {}
    for parameter in ("weight", "bias"):
        prefix = f"encoder.layer.{index}"
        local = {role: theirs[f"{prefix}.attention.self.{role}.{parameter}"] for role in ("query", "key", "value")}
        ours[f"qkv.{parameter}"] = torch.cat(list(local.values()))
        for role, weights in local.items():
            ours[f"{role}_global.{parameter}"] = theirs.get(
                f"{prefix}.attention.self.{role}_global.{parameter}", weights
            )
        ours |= {f"{part}.{parameter}": theirs[f"{prefix}.{name}.{parameter}"] for part, name in LAYER_PARTS.items()}
    del ours["key_global.bias"]
    return ours
