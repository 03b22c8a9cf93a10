"""The risk network: the encoder with quantities embedded, and a direct path from tokens to the risk."""

import torch
from torch import Tensor, nn

from wardwatch.models.longformer.network import Encoder
from wardwatch.models.longformer.packing import Packing
from wardwatch.models.longformer.tokens import Batch

BASIS = 4


def basis(scores: Tensor) -> Tensor:
    """[N] -> [N, BASIS]: present, how high, and each tail, since both ends of a lab's range can be dangerous."""
    return torch.stack([torch.ones_like(scores), scores, (scores - 0.5).relu(), (-scores - 0.5).relu()], 1)


class RiskNetwork(nn.Module):
    """Gives two logits a case, which calibration weighs: the Longformer's and the direct path's.

    The direct path is a sum over the quantities and words that are present. With a few thousand cases it is the
    steadier of the two; with many, the Longformer's reading of context takes over.
    """

    direct_quantities: Tensor
    direct_words: Tensor

    def __init__(self, encoder: Encoder, quantity_names: int) -> None:
        super().__init__()
        hidden = encoder.shape.hidden
        self.encoder = encoder
        self.quantities = nn.Parameter(torch.zeros(quantity_names, BASIS, hidden))
        self.head = nn.Linear(hidden, 1)
        self.register_buffer("direct_quantities", torch.zeros(quantity_names, BASIS))
        self.register_buffer("direct_words", torch.zeros(encoder.shape.vocabulary))

    def forward(self, batch: Batch, layer_inputs: list[Tensor] | None = None) -> Tensor:
        """The Longformer's logits, [B]."""
        return self.logits(self.encoder(self.embed(batch), batch.packing, layer_inputs))

    def embed(self, batch: Batch) -> Tensor:
        words = self.encoder.words(batch.ids)
        values = (basis(batch.quantity_scores)[..., None] * self.quantities[batch.quantity_names]).sum(1)
        return words.index_add(0, batch.quantity_rows, values.to(words.dtype))

    def logits(self, first_tokens: Tensor) -> Tensor:
        with torch.autocast(first_tokens.device.type, enabled=False):
            return self.head(first_tokens.float())[:, 0]

    def direct_terms(self, batch: Batch) -> Tensor:
        """Each token's share of the direct logit, [T]."""
        sequence = batch.packing.sequences
        rows, names = batch.quantity_rows, batch.quantity_names
        words = self.direct_words[batch.ids] * shares(sequence, batch.ids)
        values = (basis(batch.quantity_scores) * self.direct_quantities[names]).sum(1) * shares(sequence[rows], names)
        return words.index_add(0, rows, values)

    def token_effects(self, layer_inputs: list[Tensor], packing: Packing) -> Tensor:
        """How the Longformer's logit moves as the first token attends more to each token, [T].

        Only the first token's path is run again, so this costs a small part of a forward pass.
        """
        with torch.enable_grad():
            gates = torch.zeros(len(layer_inputs[0]), device=packing.device, requires_grad=True)
            first = layer_inputs[0][packing.starts]
            for index, x in enumerate(layer_inputs):
                first = self.encoder.layer(index).first_tokens(first, x, packing, gates)
            return torch.autograd.grad(self.logits(first).sum(), gates)[0]


def shares(sequence: Tensor, items: Tensor) -> Tensor:
    """1 / n for an item that its sequence holds n times: a word counts once, and a repeated lab as its mean."""
    _, inverse, counts = torch.unique(sequence << 32 | items, return_inverse=True, return_counts=True)
    return 1 / counts[inverse]
