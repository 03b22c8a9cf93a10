"""These need only `models/`, and run on a GPU too when there is one."""

import pytest
import torch
import transformers

from tests.models.devices import CPU, DEVICES, needs_gpu
from wardwatch.models.inputs import Reading
from wardwatch.models.longformer import attention, kernels
from wardwatch.models.longformer.classifier import RiskNetwork
from wardwatch.models.longformer.convert import convert, fresh_base
from wardwatch.models.longformer.model import TOKEN_BUDGETS, Calibration, RiskModel
from wardwatch.models.longformer.packing import Packing
from wardwatch.models.longformer.quantities import QuantityTable
from wardwatch.models.longformer.tokens import Batch, TextEncoder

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


def test_the_gpus_pooling_by_block_equals_pooling_by_sequence():
    packing = Packing([1, 130, 700, 128], CPU)
    inputs = [torch.randn(size, requires_grad=True) for size in ((4, 2, 16), (959, 16), (959,))]
    results = [
        pool(30 * inputs[0], inputs[1], packing, inputs[2])
        for pool in (attention.pool_in_one_call, attention.global_attention)
    ]
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), inputs) for x in results), atol=2e-3, rtol=1e-3)


@needs_gpu
def test_gradients_on_a_gpu_equal_the_cpus():
    encoder = converted(transformers.BertForMaskedLM(transformers.BertConfig(**SIZES))).encoder
    words, aim, gradients = torch.randn(1259, 32), torch.randn(4, 32), []
    for device in DEVICES:
        first = encoder.to(device)(given := words.to(device).requires_grad_(), Packing([1, 130, 1000, 128], device))
        gradients.append(torch.autograd.grad((first * aim.to(device)).sum(), given)[0].cpu())
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_memory_grows_linearly_with_length(device):
    encoder = converted(transformers.BertForMaskedLM(transformers.BertConfig(**SIZES))).encoder.to(device)

    def allocated(length):
        with torch.no_grad(), torch.profiler.profile(profile_memory=True) as profile:
            encoder(torch.randn(length, 32, device=device), Packing([length], device))
        return sum(max(0, event.self_cpu_memory_usage + event.self_device_memory_usage) for event in profile.events())

    allocated(2048)  # a GPU's first product also takes a workspace
    assert 0 < allocated(8192) < 4.5 * allocated(2048)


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


@needs_gpu
def test_a_gpu_that_really_runs_out_of_memory_gives_the_same_risks(bundle):
    model, readings = RiskModel.from_bundle(bundle, DEVICES[1], "fp32"), READINGS * 12
    expected, failures = risks(model, readings), torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 64 * 2**20
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        assert risks(model, readings) == pytest.approx(expected, abs=1e-4)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_a_batch_names_the_passages_that_each_case_would_alone(bundle, device):
    model, cpu = RiskModel.from_bundle(bundle, device, "fp32"), RiskModel.from_bundle(bundle, CPU, "fp32")
    readings = [
        Reading((f"Cough. CRP {7 * n}. Calm, and clear.", "Fever for days. " + "chest " * 40 * n), False)
        for n in range(1, 9)
    ]
    middle = sum(sorted(risks(cpu, readings))[3:5]) / 2
    passages = [score.passages for score in model.score(readings, middle)]
    assert passages == [cpu.score([reading], middle)[0].passages for reading in readings]
    assert sum(map(bool, passages)) == 4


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
    found = down(x, bulk=True).float()[1:]
    assert (found - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize(
    ("device", "precision"), [(d, p) for d in DEVICES for p in kernels.fast_precisions(d)], ids=str
)
def test_the_residual_stream_is_never_rounded(bundle, device, precision):
    model, layer_inputs = RiskModel.from_bundle(bundle, device, precision), []
    model.network(Batch.pack([model.text.encode(TEXTS[:2])], device), layer_inputs)
    assert [x.dtype for x in layer_inputs] == [torch.float32] * 3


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
