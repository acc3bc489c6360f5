"""A language model that is small enough to train in a test, and needs nothing but torch."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        future = torch.ones(x.size(1), x.size(1), dtype=torch.bool, device=x.device).triu(1)
        weights = (q @ k.mT / q.size(-1) ** 0.5).masked_fill(future, -torch.inf).softmax(-1)
        x = x + self.out((weights @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, vocabulary=37, width=32, layers=2):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(64, width)
        self.blocks = nn.Sequential(*(Block(width, 4) for _ in range(layers)), nn.LayerNorm(width))
        self.head = nn.Linear(width, vocabulary)

    def forward(self, ids):
        places = torch.arange(ids.size(1) - 1, device=ids.device)
        x = self.tokens(ids[:, :-1]) + self.positions(places)
        return F.cross_entropy(self.head(self.blocks(x)).flatten(0, 1), ids[:, 1:].flatten())


def train(model, batches):
    optimiser, losses = torch.optim.AdamW(model.parameters(), lr=3e-3), []
    for batch in batches:
        optimiser.zero_grad()
        losses.append(model(batch))
        losses[-1].backward()
        optimiser.step()
    return torch.stack(losses).detach()
