"""The Longformer encoder, for training and for serving. It computes what transformers' does, with less work."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from wardwatch.models.longformer.attention import banded_attention, global_attention
from wardwatch.models.longformer.packing import Packing


@dataclass(frozen=True)
class Shape:
    vocabulary: int
    hidden: int
    heads: int
    intermediate: int
    windows: tuple[int, ...]  # one a layer
    positions: int
    norm_epsilon: float
    first_id: int
    separator_id: int
    mask_id: int


class Projection(nn.Linear):
    """A linear layer, with its GELU if it has one. Serving gives it a faster `kernel` for the bulk of the tokens."""

    kernel: Callable[[Tensor], Tensor] | None = None

    def __init__(self, inputs: int, outputs: int, gelu: bool = False) -> None:
        super().__init__(inputs, outputs)
        self.gelu = gelu

    def forward(self, x: Tensor, bulk: bool = False) -> Tensor:
        if bulk and self.kernel is not None:
            return self.kernel(x)
        return functional.gelu(super().forward(x)) if self.gelu else super().forward(x)


class Layer(nn.Module):
    def __init__(self, shape: Shape, window: int) -> None:
        super().__init__()
        hidden = shape.hidden
        self.heads, self.reach = shape.heads, window // 2
        self.qkv = Projection(hidden, 3 * hidden)
        self.query_global = nn.Linear(hidden, hidden)
        # A key bias shifts all of a query's scores alike, so softmax ignores it.
        self.key_global = nn.Linear(hidden, hidden, bias=False)
        self.value_global = nn.Linear(hidden, hidden)
        self.mix = Projection(hidden, hidden)
        self.mix_norm = nn.LayerNorm(hidden, shape.norm_epsilon)
        self.up = Projection(hidden, shape.intermediate, gelu=True)
        self.down = Projection(shape.intermediate, hidden)
        self.down_norm = nn.LayerNorm(hidden, shape.norm_epsilon)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        context = banded_attention(self.qkv(x, bulk=True).view(len(x), 3, self.heads, -1), packing, self.reach)
        context[packing.starts] = self._for_first_tokens(self._global_context, x, packing).to(context.dtype)
        return self._feed_forward(x, context, bulk=True)

    def as_last(self, x: Tensor, packing: Packing) -> Tensor:
        """The output for the first tokens alone, [B, H], which is all that a last layer need give."""
        return self._for_first_tokens(self.first_tokens, x, packing)

    def first_tokens(self, first: Tensor, x: Tensor, packing: Packing, gates: Tensor | None = None) -> Tensor:
        return self._feed_forward(first, self._global_context(first, x, packing, gates), bulk=False)

    def _for_first_tokens(
        self, step: Callable[[Tensor, Tensor, Packing], Tensor], x: Tensor, packing: Packing
    ) -> Tensor:
        """A CPU rounds a product of a few rows by how many there are, so it serves each sequence's row alone."""
        if self.training or x.is_cuda:
            return step(x[packing.starts], x, packing)
        return torch.cat([step(own[:1], own, Packing([len(own)], x.device)) for own in x.split(packing.lengths)])

    def _global_context(self, first: Tensor, x: Tensor, packing: Packing, gates: Tensor | None = None) -> Tensor:
        """With one global query, the key and value weights can be applied to it instead of to every token."""
        hidden = x.shape[1]
        query = self.query_global(first).view(len(first), self.heads, -1).transpose(0, 1)  # [heads, B, d]
        folded = query * query.shape[-1] ** -0.5 @ self.key_global.weight.view(self.heads, -1, hidden)
        means = global_attention(folded.transpose(0, 1), x, packing, gates).to(folded.dtype)  # [B, heads, H]
        values = means.transpose(0, 1) @ self.value_global.weight.view(self.heads, -1, hidden).mT
        return values.transpose(0, 1).flatten(1) + self.value_global.bias

    def _feed_forward(self, x: Tensor, context: Tensor, bulk: bool) -> Tensor:
        x = self.mix_norm(x + self.dropout(self.mix(context, bulk)))
        return self.down_norm(x + self.dropout(self.down(self.up(x, bulk), bulk)))


class Encoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.words = nn.Embedding(shape.vocabulary, shape.hidden)
        self.positions = nn.Embedding(shape.positions, shape.hidden)
        self.norm = nn.LayerNorm(shape.hidden, shape.norm_epsilon)
        self.dropout = nn.Dropout(0.1)
        self.layers = nn.ModuleList(Layer(shape, window) for window in shape.windows)
        self.checkpointing = False

    def forward(self, words: Tensor, packing: Packing, layer_inputs: list[Tensor] | None = None) -> Tensor:
        """Word embeddings [T, H] -> each sequence's first token [B, H]. Fills `layer_inputs` when it is given."""
        x = self._run(words, packing, len(self.layers) - 1, layer_inputs)
        if layer_inputs is not None:
            layer_inputs.append(x)
        return self.layer(-1).as_last(x, packing)

    def all_tokens(self, words: Tensor, packing: Packing) -> Tensor:
        return self._run(words, packing, len(self.layers), None)

    def layer(self, index: int) -> Layer:
        layer = self.layers[index]
        assert isinstance(layer, Layer)
        return layer

    def _run(self, words: Tensor, packing: Packing, depth: int, layer_inputs: list[Tensor] | None) -> Tensor:
        x = self.dropout(self.norm(words + self.positions(packing.positions)))
        for layer in self.layers[:depth]:
            if layer_inputs is not None:
                layer_inputs.append(x)
            recompute = self.checkpointing and torch.is_grad_enabled()
            x = checkpoint(layer, x, packing, use_reentrant=False) if recompute else layer(x, packing)
        return x


class LanguageModel(nn.Module):
    """The encoder under BERT's masked-word head, whose output weights are the word embeddings."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.encoder = Encoder(shape)
        self.transform = Projection(shape.hidden, shape.hidden, gelu=True)
        self.norm = nn.LayerNorm(shape.hidden, shape.norm_epsilon)
        self.bias = nn.Parameter(torch.zeros(shape.vocabulary))

    def forward(self, ids: Tensor, packing: Packing, asked: Tensor) -> Tensor:
        """Logits over the vocabulary at the `asked` positions only."""
        states = self.encoder.all_tokens(self.encoder.words(ids), packing)[asked]
        return functional.linear(self.norm(self.transform(states)), self.encoder.words.weight, self.bias)
