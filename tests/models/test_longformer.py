"""These need only `models/`, and run on a GPU too when there is one."""

import pytest
import torch
import transformers

from wardwatch.models.inputs import Reading
from wardwatch.models.longformer import attention, kernels
from wardwatch.models.longformer.attention import Packing
from wardwatch.models.longformer.classifier import RiskNetwork
from wardwatch.models.longformer.convert import convert, fresh_base
from wardwatch.models.longformer.model import TOKEN_BUDGETS, Calibration, RiskModel
from wardwatch.models.longformer.quantities import QuantityTable
from wardwatch.models.longformer.tokens import Batch, TextEncoder

CPU = torch.device("cpu")
DEVICES = [CPU, *([torch.device("cuda")] if torch.cuda.is_available() else [])]
SIZES = {
    "vocab_size": 60,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "initializer_range": 0.2,
}
TEXTS = [
    f"Fever and cough for {n} days. CRP {n * 7}. " + "Calm, and the chest is clear. " * n * 4 for n in range(1, 31)
]


def converted(source, **options):
    return convert(source.eval(), transformers.BertTokenizer(), **options).model.eval()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("family", ["Bert", "Roberta"])
def test_on_short_input_a_converted_model_equals_its_source(family):
    config = getattr(transformers, f"{family}Config")(**SIZES, max_position_embeddings=512 if family == "Bert" else 514)
    source = getattr(transformers, f"{family}ForMaskedLM")(config)
    model, ids = converted(source), torch.randint(5, 60, (255,))
    torch.testing.assert_close(
        model(ids, Packing([255], CPU), ids >= 0), source(ids[None]).logits[0], atol=1e-4, rtol=0
    )
    assert model.encoder.positions.weight.shape[0] == 8192
    assert torch.equal(model.encoder.positions.weight[:512], model.encoder.positions.weight[-512:])


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_packed_sequences_equal_transformers_longformer_one_by_one(device):
    source = transformers.LongformerForMaskedLM(
        transformers.LongformerConfig(**SIZES, attention_window=[64, 512], max_position_embeddings=1100)
    )
    encoder = converted(source).encoder.to(device)
    sequences = [torch.randint(5, 60, (length,)) for length in (2, 33, 34, 129, 257, 258, 900)]
    packing, words = Packing([len(ids) for ids in sequences], device), encoder.words(torch.cat(sequences).to(device))
    stock = [
        source.longformer(ids[None], global_attention_mask=(torch.arange(len(ids)) == 0)[None].long())[0][0]
        for ids in sequences
    ]
    torch.testing.assert_close(encoder.all_tokens(words, packing).cpu(), torch.cat(stock), atol=1e-4, rtol=0)
    torch.testing.assert_close(encoder(words, packing).cpu(), torch.stack([s[0] for s in stock]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("reach", [16, 256])
def test_the_gpus_fused_attention_equals_the_cpus(reach):
    packing = Packing([1, 130, 700, 128], CPU)
    qkv = torch.randn(959, 3, 2, 8, requires_grad=True)
    fused, by_block = attention.attend_in_one_call(qkv, packing, reach), attention.banded_attention(qkv, packing, reach)
    torch.testing.assert_close(fused, by_block, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.square().sum(), qkv)[0] for x in (fused, by_block)), atol=1e-4, rtol=0
    )


def test_memory_grows_linearly_with_length():
    encoder = converted(transformers.BertForMaskedLM(transformers.BertConfig(**SIZES))).encoder

    def allocated(length):
        with torch.no_grad(), torch.profiler.profile(profile_memory=True) as profile:
            encoder(torch.randn(length, 32), Packing([length], CPU))
        return sum(max(0, event.self_cpu_memory_usage) for event in profile.events())

    assert allocated(8192) < 4.5 * allocated(2048)


@pytest.fixture(scope="module")
def bundle():
    torch.manual_seed(0)
    base, quantities = fresh_base(TEXTS, hidden=64, layers=3), QuantityTable.fit(TEXTS)
    network = RiskNetwork(base.model.encoder, len(quantities)).eval()
    for weights in (network.quantities, network.direct_quantities, network.head.weight):
        torch.nn.init.normal_(weights, std=0.3)
    model = RiskModel(network, TextEncoder(base.tokenizer, network.encoder.shape, quantities, 8192), Calibration(1, 1))
    model.ranges = kernels.measure_ranges(network, [Batch.pack([model.text.encode([text]) for text in TEXTS], CPU)])
    return model.to_bundle({})


READINGS = [Reading((text, "Lungs clear."), False) for text in TEXTS[::3]]


def risks(model, readings=READINGS):
    return [score.risk for score in model.score(readings)]


@pytest.mark.parametrize(
    ("device", "precision"), [(d, p) for d in DEVICES for p in kernels.fast_precisions(d)], ids=str
)
def test_each_precision_keeps_the_risk_whatever_else_is_in_the_batch(bundle, device, precision):
    model = RiskModel.from_bundle(bundle, device, precision)
    assert risks(model) == pytest.approx(risks(RiskModel.from_bundle(bundle, CPU, "fp32")), abs=0.02)
    alone = [risks(model, [reading])[0] for reading in READINGS]
    assert risks(model) == pytest.approx(alone, abs=1e-6 if device == CPU else 5e-3)


def test_a_batch_that_runs_out_of_memory_is_split(bundle, monkeypatch):
    model, readings = RiskModel.from_bundle(bundle, CPU), READINGS[:4]
    expected, forward = risks(model, readings), model.network.forward

    def cramped(batch, *rest):
        if len(batch.packing.lengths) > 1:
            raise torch.OutOfMemoryError
        return forward(batch, *rest)

    monkeypatch.setitem(TOKEN_BUDGETS, "cpu", 10_000)
    monkeypatch.setattr(model.network, "forward", cramped)
    assert risks(model, readings) == pytest.approx(expected, abs=1e-5)


def test_long_text_loses_the_ends_of_its_longest_forms_and_is_flagged(bundle):
    text = RiskModel.from_bundle(bundle, CPU).text
    texts = ["fever " * 9000, "cough cough", "clear " * 5000]
    tokens = text.encode(texts)
    assert tokens.truncated and 8190 <= len(tokens) <= 8192
    assert [(tokens.texts == index).sum() for index in range(3)] == [4093, 2, 4093]
    assert not text.encode(texts[1:]).truncated
    assert text.encode(["a [SEP] b"]).ids.tolist().count(text.shape.separator_id) == 1


def test_the_passage_that_raises_the_risk_is_named(bundle):
    model = RiskModel.from_bundle(bundle, CPU)
    model.network.direct_quantities[:] = torch.tensor([0, 3.0, 0, 0])
    texts = ("Calm. The chest is clear.", "Cough for 2 days.\nCRP 200. Calm.")
    top = model.score([Reading(texts, False)], explain_from=0)[0].passages[0]
    assert texts[top.text][top.start : top.end] == "CRP 200."


@pytest.mark.skipif("int8" not in kernels.fast_precisions(CPU), reason="this CPU has no int8 arithmetic")
def test_a_few_huge_channels_do_not_drown_the_others_in_int8():
    torch.manual_seed(0)
    network = RiskNetwork(fresh_base(TEXTS, hidden=64, layers=2).model.encoder, 0)
    down = network.encoder.layer(0).down
    x = torch.rand(200, down.in_features)
    x[0, :4] = 5000
    ranges = {}
    for name, part in network.encoder.layers[:-1].named_modules():
        if hasattr(part, "kernel"):
            ranges[name] = torch.stack(x[:, : part.in_features].aminmax(dim=0))
    expected = down(x).detach()[1:]
    kernels.prepare(network, CPU, "int8", ranges)
    found = down(x.to(down.weight.dtype), bulk=True).float()[1:]
    assert (found - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("precision", [p for p in kernels.fast_precisions(CPU) if p != "fp32"])
def test_coarse_arithmetic_rounds_a_case_the_same_in_any_batch(precision):
    """Wide enough, and with enough cases, for a product's order of summing to show."""
    torch.manual_seed(0)
    base = fresh_base(TEXTS, hidden=256, layers=2)
    network, no_names = RiskNetwork(base.model.encoder, 0).eval(), QuantityTable.fit([])
    tokens = [TextEncoder(base.tokenizer, network.encoder.shape, no_names, 8192).encode([own[:60]]) for own in TEXTS]
    together = Batch.pack(tokens, CPU)
    kernels.prepare(network, CPU, precision, kernels.measure_ranges(network, [together]))
    alone = torch.cat([network(Batch.pack([own], CPU)) for own in tokens])
    torch.testing.assert_close(network(together), alone, atol=1e-6, rtol=0)
