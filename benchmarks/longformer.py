"""The risk network against transformers' Longformer: the same weights, token ids and threads.

It needs only `models/`, and runs on a GPU when there is one. ONNX Runtime joins if `onnxruntime` and `onnx` are
installed.
"""

import argparse
import copy
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.timing import best_seconds, hardware
from wardwatch.models.batching import within_budget
from wardwatch.models.device import choose_device
from wardwatch.models.longformer import kernels
from wardwatch.models.longformer.classifier import RiskNetwork
from wardwatch.models.longformer.convert import LAYER_PARTS, Base, convert, load_base
from wardwatch.models.longformer.model import TOKEN_BUDGETS
from wardwatch.models.longformer.tokens import Batch, Tokens

BASES = {"6 x 384": "sentence-transformers/all-MiniLM-L6-v2", "12 x 768": "google-bert/bert-base-uncased"}
# The paper's Table 4, Hospital 2020 with first-day data. The lowest point is our own.
LENGTH_QUANTILES = {0: 250, 0.25: 559, 0.5: 841, 0.75: 1197, 0.99: 3200, 1: 6868}


class Stock(torch.nn.Module):
    """transformers' Longformer holding our network's weights, under the same head."""

    def __init__(self, network: RiskNetwork) -> None:
        super().__init__()
        shape, ours = network.encoder.shape, network.encoder.state_dict()
        config = transformers.LongformerConfig(
            vocab_size=shape.vocabulary,
            hidden_size=shape.hidden,
            num_hidden_layers=len(shape.windows),
            num_attention_heads=shape.heads,
            intermediate_size=shape.intermediate,
            attention_window=list(shape.windows),
            max_position_embeddings=shape.positions + 1,
            layer_norm_eps=shape.norm_epsilon,
            type_vocab_size=1,
            pad_token_id=0,
        )
        theirs = {
            "embeddings.word_embeddings.weight": ours["words.weight"],
            "embeddings.position_embeddings.weight": torch.nn.functional.pad(ours["positions.weight"], (0, 0, 1, 0)),
            "embeddings.token_type_embeddings.weight": torch.zeros(1, shape.hidden),
        } | {f"embeddings.LayerNorm.{kind}": ours[f"norm.{kind}"] for kind in ("weight", "bias")}
        for index in range(len(shape.windows)):
            for kind in ("weight", "bias"):
                source, target = f"layers.{index}", f"encoder.layer.{index}"
                theirs |= {
                    f"{target}.{name}.{kind}": ours[f"{source}.{part}.{kind}"] for part, name in LAYER_PARTS.items()
                }
                for role, local in zip(("query", "key", "value"), ours[f"{source}.qkv.{kind}"].chunk(3), strict=True):
                    theirs[f"{target}.attention.self.{role}.{kind}"] = local
                    theirs[f"{target}.attention.self.{role}_global.{kind}"] = ours.get(
                        f"{source}.{role}_global.{kind}", local
                    )
        self.model = transformers.LongformerModel(config, add_pooling_layer=False)
        self.model.load_state_dict(theirs)
        self.head = copy.deepcopy(network.head)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        first = (torch.arange(ids.shape[1], device=ids.device) == 0).long().expand_as(ids)
        return self.head(self.model(ids, (ids != 0).long(), first)[0][:, 0])[:, 0]


def one_by_one(model, sequences: list[torch.Tensor], device: torch.device):
    """Padded to whole windows, as it would pad them itself. On a GPU, cases of one padded length are a batch."""
    padded = [torch.nn.functional.pad(ids, (0, -len(ids) % 512)).to(device) for ids in sequences]
    if device.type == "cuda":
        sizes = sorted({len(ids) for ids in padded})
        batches = [torch.stack([ids for ids in padded if len(ids) == size]) for size in sizes]
    else:
        batches = [ids[None] for ids in padded]
    return lambda: torch.cat([model(batch) for batch in batches]).float().cpu()


def onnx_runtime(stock: Stock, folder: str):
    """A graph for each padded length: one with a dynamic length exports, but gives wrong logits at other lengths."""
    import onnxruntime

    (stock := copy.deepcopy(stock)).model.config.onnx_export = True  # or the exported attention is wrong
    options, sessions = onnxruntime.SessionOptions(), {}
    options.intra_op_num_threads = torch.get_num_threads()
    options.enable_cpu_mem_arena = False  # or each graph would keep its own peak
    # An idle graph's threads would spin on the cores that the next one needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")

    def run(ids: torch.Tensor) -> torch.Tensor:
        if ids.shape not in sessions:
            torch.onnx.export(
                stock, (ids,), path := str(Path(folder) / "stock.onnx"), input_names=["ids"], dynamo=False
            )
            # Folded, the indices of attention's in-place writes take tens of gigabytes.
            sessions[ids.shape] = onnxruntime.InferenceSession(path, options, disabled_optimizers=["ConstantFolding"])
        return torch.from_numpy(sessions[ids.shape].run(None, {"ids": ids.numpy()})[0])

    return run


def packed(network: RiskNetwork, sequences: list[torch.Tensor], device: torch.device):
    tokens = [as_tokens(ids) for ids in sequences]
    groups = within_budget([len(own) for own in tokens], TOKEN_BUDGETS[device.type])
    return lambda: torch.cat(
        [network(Batch.pack([tokens[index] for index in group], device)) for group in groups]
    ).cpu()


def as_tokens(ids: torch.Tensor) -> Tokens:
    nothing = np.full(len(ids), -1)
    return Tokens(ids.numpy(), nothing, np.zeros(len(ids), np.float32), nothing, np.zeros((len(ids), 2), int))


def untrained(name: str) -> Base:
    layers, hidden = map(int, name.split(" x "))
    config = transformers.BertConfig(hidden_size=hidden, num_hidden_layers=layers, intermediate_size=4 * hidden)
    return convert(transformers.BertForMaskedLM(config), transformers.BertTokenizer())


def contenders(base: Base, sequences: list[torch.Tensor], device: torch.device, folder: str):
    """Each is built only when its turn comes."""
    network = RiskNetwork(base.model.encoder, 0).eval().requires_grad_(False)
    stock = Stock(network).eval().requires_grad_(False).to(device)
    half = copy.deepcopy(stock).bfloat16()
    yield "transformers fp32", lambda: one_by_one(stock, sequences, device)
    if "bf16" in kernels.fast_precisions(device):
        yield "transformers bf16", lambda: one_by_one(half, sequences, device)
    yield (
        "transformers compiled",
        lambda: one_by_one(compiled(half if "bf16" in kernels.fast_precisions(device) else stock), sequences, device),
    )
    if device.type == "cpu":
        yield "ONNX Runtime", lambda: one_by_one(onnx_runtime(stock, folder), sequences, device)
    ranges = kernels.measure_ranges(
        network, [Batch.pack([as_tokens(sequences[len(sequences) // 2])], torch.device("cpu"))]
    )
    for precision in reversed(kernels.fast_precisions(device)):
        kernels.prepare(ours := copy.deepcopy(network), device, precision, ranges)
        yield f"Wardwatch {precision}", lambda ours=ours: packed(ours, sequences, device)


def compiled(stock: Stock) -> Stock:
    """Layer by layer, as torch advises for repeated blocks: the whole model takes many minutes for each length."""
    stock = copy.deepcopy(stock)
    torch.compiler.reset()
    for layer in stock.model.encoder.layer:
        layer.compile()
    return stock


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=None, help="default: 8 on a CPU, 256 on a GPU")
    parser.add_argument("--skip", nargs="+", default=[], metavar="NAME", help="contenders to leave out")
    parser.add_argument("--models", nargs="+", default=list(BASES), choices=BASES)
    parser.add_argument("--untrained", action="store_true", help="random weights, for a host that cannot reach the hub")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    device = choose_device()
    count = options.cases or (256 if device.type == "cuda" else 8)
    lengths = np.exp(
        np.interp((np.arange(count) + 0.5) / count, list(LENGTH_QUANTILES), np.log(list(LENGTH_QUANTILES.values())))
    )
    lengths[-1] = max(lengths[-1], LENGTH_QUANTILES[0.99])
    sequences = [torch.randint(1000, 30000, (round(length),)) for length in lengths]
    print(f"{hardware(device)}; {count} cases, of lengths {[len(ids) for ids in sequences[:: max(1, count // 8)]]}")
    # A bundle serves the fastest arithmetic that kept its validation risks. `benchmarks.precision` shows which do.
    serving, *fallbacks = kernels.fast_precisions(device)
    ratios = []
    for name in options.models:
        seconds, exact, error = {}, None, {}
        base = untrained(name) if options.untrained else load_base(BASES[name])
        with tempfile.TemporaryDirectory() as folder:
            for contender, build in contenders(base, sequences, device, folder):
                if contender in options.skip:
                    continue
                try:
                    logits = (run := build())()
                except Exception as failure:
                    if contender.startswith("Wardwatch"):
                        raise
                    print(
                        f"{name}  {contender:22} did not run: {type(failure).__name__}: {str(failure)[:150]!r}",
                        flush=True,
                    )
                    continue
                exact = logits if exact is None else exact
                seconds[contender], error[contender] = best_seconds(run, 2), (logits - exact).abs().max().item()
                speed = seconds["transformers fp32"] / seconds[contender]
                print(
                    f"{name}  {contender:22} {seconds[contender] / count * 1000:8.2f} ms a case {speed:6.1f}x  "
                    f"logits within {error[contender]:.1e}",
                    flush=True,
                )
        if error["Wardwatch fp32"] > 1e-4:
            raise SystemExit("fp32 logits differ from transformers' by more than 1e-4")
        stock, ours = seconds["transformers fp32"], seconds[f"Wardwatch {serving}"]
        best = min(time for contender, time in seconds.items() if not contender.startswith("Wardwatch"))
        ratios.append(
            {
                "exact_ratio": stock / seconds["Wardwatch fp32"],
                "stock_ratio": stock / ours,
                "best_peer_ratio": best / ours,
            }
            | ({"bf16_stock_ratio": stock / seconds["Wardwatch bf16"]} if "bf16" in fallbacks else {})
        )
    print(json.dumps({key: round(min(own[key] for own in ratios), 2) for key in ratios[0]} | {"serving": serving}))


if __name__ == "__main__":
    main()
