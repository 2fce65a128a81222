"""A language model from bare tensors, with updates by hand, and sampling from it."""

import math

import torch
from torch.nn import functional as F

text = "the quick brown fox jumps over the lazy dog. " * 20
chars = sorted(set(text))
data = torch.tensor([chars.index(c) for c in text], dtype=torch.long)
block, width, vocab = 6, 16, len(chars)
g = torch.Generator(device="cpu").manual_seed(2147483647)

counts = torch.zeros((vocab, vocab), dtype=torch.int32)
for a, b in zip(data[:90].tolist(), data[1:91].tolist(), strict=True):
    counts[a, b] += 1
bigrams = (counts + 0.01).float()
bigrams /= bigrams.sum(1, keepdims=True)
baseline = -bigrams[data[:-1], data[1:]].log().mean()

C, P = torch.randn((vocab, width), generator=g), torch.randn(block, width, generator=g)
Wqkv = torch.randn((width, 3 * width), generator=g) / width**0.5
W1, W2 = torch.randn(width, 64, generator=g) * 0.2, torch.empty(64, vocab).normal_(0, 0.01, generator=g)
parameters = [C, P, Wqkv, W1, W2]
for p in parameters:
    p.requires_grad = True
mask = torch.tril(torch.ones(block, block)).view(1, block, block)


def forward(idx):
    _, T = idx.size()
    x = F.one_hot(idx, num_classes=vocab).float() @ C + P[torch.arange(T)]
    q, k, v = (x @ Wqkv).split(width, dim=2)
    att = torch.einsum("btc,bsc->bts", q, k) * (1.0 / math.sqrt(k.size(-1)))
    x = x + torch.bmm(F.softmax(att.masked_fill(mask[:, :T, :T] == 0, float("-inf")), dim=-1), v)
    x = (x - x.mean(-1, keepdim=True)) / torch.sqrt(x.var(-1, keepdim=True, unbiased=False) + 1e-5)
    hidden = torch.tanh(x @ W1)
    return hidden @ W2, hidden


losses = []
for lr in 10 ** torch.linspace(0, -0.7, 150):
    ix = torch.randint(len(data) - block, (16,), generator=g)
    x, y = torch.stack([data[i : i + block] for i in ix]), torch.stack([data[i + 1 : i + block + 1] for i in ix])
    logits, hidden = forward(x)
    loss = F.cross_entropy(logits.view(-1, logits.size(-1)), y.view(-1))
    hidden.retain_grad()
    for p in parameters:
        p.grad = None
    loss.backward()
    for p in parameters:
        p.data += -lr * p.grad
    losses.append(loss.item())
print(f"{baseline=}, saturated {(hidden.abs() > 0.97).float().mean() * 100:.2f}%, {hidden.grad.std():e}")
assert torch.tensor(losses).view(-1, 10).mean(1)[-1] < baseline


@torch.no_grad()
def generate(idx, count, top_k=3):
    for _ in range(count):
        logits = forward(idx[:, -block:])[0][:, -1, :] / 0.5
        v, _ = torch.topk(logits, min(top_k, logits.size(-1)))
        logits[logits < v[:, [-1]]] = -float("Inf")
        idx = torch.cat((idx, torch.multinomial(F.softmax(logits, dim=-1), num_samples=1, generator=g)), dim=1)
    return idx


print("".join(chars[i] for i in generate(data[None, :4], 40)[0]))
