"""Serving arithmetic. On a CPU, each projection becomes one oneDNN call on weights packed ahead of time."""

import copy
from collections.abc import Callable, Iterable
from typing import Literal

import torch
from torch import Tensor

from wardwatch.models.device import has_fast_bf16, has_fast_int8
from wardwatch.models.longformer.classifier import RiskNetwork
from wardwatch.models.longformer.network import Projection
from wardwatch.models.longformer.tokens import Batch

Precision = Literal["fp32", "bf16", "int8"]
_TYPICAL_TOKENS = 800
# How much of the channels' unevenness int8 moves from inputs into weights. An even share starves the inputs after GELU.
_SMOOTHING = 0.75
_OUTLIER_CHANNELS = 16
_VALUES_IN_CACHE = 250_000


def fast_precisions(device: torch.device) -> list[Precision]:
    """What this hardware runs natively, fastest first."""
    native: dict[Precision, bool] = {"int8": has_fast_int8(device), "bf16": has_fast_bf16(device), "fp32": True}
    return [precision for precision, present in native.items() if present]


def measure_ranges(network: RiskNetwork, batches: Iterable[Batch]) -> dict[str, Tensor]:
    """The lowest and highest input of each projection, by channel, [2, inputs]. int8 is scaled by these."""
    ranges: dict[str, Tensor] = {}

    def watcher(name: str, projection: Projection) -> Callable[[Tensor], Tensor]:
        def watch(x: Tensor) -> Tensor:
            seen = torch.cat([torch.stack(x.aminmax(dim=0)).float(), ranges.get(name, x[:0].float())])
            ranges[name] = torch.stack(seen.aminmax(dim=0))
            return projection(x)

        return watch

    for name, projection in _bulk_projections(network).items():
        projection.kernel = watcher(name, projection)
    with torch.no_grad():
        for batch in batches:
            network(batch)
    for projection in _bulk_projections(network).values():
        projection.kernel = None
    return ranges


def prepare(network: RiskNetwork, device: torch.device, precision: Precision, ranges: dict[str, Tensor]) -> None:
    """Fit a network for serving. It cannot be trained afterwards.

    Only the bulk projections and banded attention are coarser. The residual stream and the first token's attention stay
    in fp32: they are a small part of the time, and would be most of bf16's error.
    """
    network.eval().requires_grad_(False).to(device)
    dtype = torch.bfloat16 if precision == "bf16" or (precision == "int8" and has_fast_bf16(device)) else torch.float32
    for name, projection in _bulk_projections(network).items():
        if device.type != "cpu" or not torch.backends.mkldnn.is_available():
            projection.kernel = _plain(projection, dtype)
        # What enters `up` has a BERT's largest outliers, and is rounded worst by int8.
        elif precision != "int8" or name.endswith(".up"):
            projection.kernel = _packed(projection, dtype)
        elif name.endswith(".down"):
            projection.kernel = _int8_sparing_outliers(projection, ranges[name], dtype)
        else:
            projection.kernel = _int8(projection, projection.weight, ranges[name], dtype)


def _bulk_projections(network: RiskNetwork) -> dict[str, Projection]:
    modules = network.encoder.layers[:-1].named_modules()
    return {name: module for name, module in modules if isinstance(module, Projection)}


def _plain(projection: Projection, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    narrow = copy.deepcopy(projection).to(dtype)
    return lambda x: narrow(x.to(dtype))


def _packed(projection: Projection, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    weight = torch.ops.mkldnn._reorder_linear_weight(projection.weight.to(dtype), _TYPICAL_TOKENS)
    bias = projection.bias.detach().to(dtype)
    activation = ("gelu", [], "none") if projection.gelu else ("none", [], "")  # type: ignore[var-annotated]
    return lambda x: torch.ops.mkldnn._linear_pointwise(x.to(dtype), weight, bias, *activation)


def _int8_sparing_outliers(projection: Projection, seen: Tensor, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """After GELU, a handful of channels would cause most of the network's rounding error. They stay in float."""
    weight = projection.weight.float()
    outliers = ((seen[1] - seen[0]) * weight.abs().amax(0)).topk(_OUTLIER_CHANNELS).indices
    exact = weight[:, outliers].T.to(dtype).contiguous()
    rest = _int8(projection, weight.index_fill(1, outliers, 0), seen.index_fill(1, outliers, 0), dtype)
    return lambda x: rest(x).addmm_(x[:, outliers].to(dtype), exact)


def _int8(projection: Projection, weight: Tensor, seen: Tensor, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """Fixed scales, so that a case's score cannot depend on what else is in its batch.

    A few channels of a BERT carry values far beyond the rest. Each channel is centred, and its range is shared
    between input and weight (as in SmoothQuant), so that neither wastes its 8 bits on those few.
    """
    low, high = seen
    span = (high - low).clamp(min=1e-4) * 1.1
    step = span**_SMOOTHING / weight.abs().amax(0).clamp(min=1e-5) ** (1 - _SMOOTHING)
    step *= (span / step).max() / 255
    zero = (127.5 - (low + high) / 2 / step).round()  # the level that stands for 0, by channel
    scaled = weight * step
    scale = scaled.abs().amax(1).clamp(min=1e-12) / 127
    levels = (scaled / scale[:, None]).round()
    bias = projection.bias.float() - (levels.double() @ zero.double()).float() * scale
    packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), [_TYPICAL_TOKENS, weight.shape[1]])
    no_offsets = torch.zeros(len(scale), dtype=torch.long)
    gain, shift, rows = 1 / step, zero - 128, max(1, _VALUES_IN_CACHE // len(step))

    def kernel(x: Tensor) -> Tensor:
        signed = torch.empty(x.shape, dtype=torch.int8)
        for part, into in zip(x.split(rows), signed.split(rows), strict=True):
            into.copy_(torch.addcmul(shift, part, gain).clamp_(-128, 127).round_())
        # torch casts to signed five times faster, but oneDNN multiplies only unsigned input at speed.
        quantized = signed.view(torch.uint8).bitwise_xor_(128)
        return torch.ops.onednn.qlinear_pointwise(
            quantized, 1.0, 0, packed, scale, no_offsets, bias, 1.0, 0, dtype, "none", [], ""
        )

    return kernel
