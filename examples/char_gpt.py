"""A small character-level GPT: train it on a text file, then sample from it.

    python examples/char_gpt.py --data book.txt --prompt "Once" --device cpu

It trains with AdamW, warm-up, cosine decay and gradient clipping. The last tenth of the text is held out.
"""

import argparse
import math
import re
import sys
import time
import unicodedata

import charset_normalizer

import gradcore
import gradcore.nn.functional as F
from gradcore import nn, optim

HEAD_WIDTH = 32
#: Given every code page to choose from, the detector takes French for Lithuanian.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


class Block(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        parts = self.query_key_value(self.attention_norm(x)).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for part in parts)
        heads = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.dropout(self.projection(heads.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.perceptron(x))


class GPT(nn.Module):
    def __init__(self, symbols, context, layers, heads, dropout=0.0):
        super().__init__()
        width, self.context = heads * HEAD_WIDTH, context
        self.symbols, self.positions = nn.Embedding(symbols, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*[Block(width, dropout) for _ in range(layers)])
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, symbols, bias=False)
        self.head.weight = self.symbols.weight
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)

    def forward(self, tokens):
        x = self.symbols(tokens) + self.positions.weight[: tokens.shape[1]]
        return self.head(self.norm(self.blocks(x)))

    def loss(self, windows):
        """The cross-entropy of each window's characters, given those before them."""
        return F.cross_entropy(self(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def fit(model, batches, steps, lr):
    """Take a step on each batch, and yield its loss."""
    optimizer = optim.AdamW(optim.decay_groups(model, 0.1), lr=lr, betas=(0.9, 0.99))
    warm_up = 1 + steps // 20
    schedule = optim.lr_scheduler.LambdaLR(
        optimizer, lambda t: min((t + 1) / warm_up, 0.55 + 0.45 * math.cos(math.pi * t / steps))
    )

    for windows in batches:
        optimizer.zero_grad()
        loss = model.loss(windows)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        yield loss


def windows_at(tokens, starts, context):
    return tokens[starts[:, None] + gradcore.arange(context + 1, device=tokens.device)]


@gradcore.no_grad()
def held_out_loss(model, tokens):
    """The loss of up to 128 windows, evenly spread."""
    room = len(tokens) - model.context
    starts = gradcore.arange(0, room, max(model.context, math.ceil(room / 128)), device=tokens.device)
    loss = model.eval().loss(windows_at(tokens, starts, model.context))
    model.train()
    return loss.item()


@gradcore.no_grad()
def sample(model, prompt, length, temperature=0.8):
    tokens = prompt[None]
    model.eval()
    for _ in range(length):
        logits = model(tokens[:, -model.context :])[:, -1]
        tokens = gradcore.cat([tokens, gradcore.multinomial(F.softmax(logits / temperature, dim=-1), 1)], dim=1)
    return tokens[0].tolist()


def read_text(path):
    """The characters of a file, with one form for each accent and line ending, and the encoding that they were in."""
    match = charset_normalizer.from_path(path, cp_isolation=ENCODINGS).best()
    if match is None:
        raise ValueError(f"{path} does not look like text in Unicode or Windows-1252. Save it again as UTF-8.")
    return unicodedata.normalize("NFC", re.sub("\r\n?", "\n", str(match))), match.encoding


def run(options):
    text, encoding = read_text(options.data)
    print(f"Read {options.data} as {encoding}.", file=sys.stderr)
    if len(text) < (needed := 10 * (options.context + 1)):
        raise ValueError(f"{options.data} has {len(text)} characters. Give {needed} or more, or a smaller --context.")
    symbols = sorted(set(text))
    codes = {symbol: code for code, symbol in enumerate(symbols)}
    opening = unicodedata.normalize("NFC", options.prompt) or text[0]
    if unknown := set(opening) - set(symbols):
        raise ValueError(f"--prompt has characters that the text lacks: {sorted(unknown)}.")
    tokens, prompt = (
        gradcore.tensor([codes[symbol] for symbol in part], device=options.device) for part in (text, opening)
    )
    training, held_out = tokens[: -(len(text) // 10)], tokens[-(len(text) // 10) :]

    gradcore.manual_seed(options.seed)
    model = GPT(len(symbols), options.context, options.layers, options.heads, options.dropout).to(options.device)
    print(f"{len(text):,} characters of {len(symbols)} kinds; {sum(p.numel() for p in model.parameters()):,} weights")

    def batches():
        for _ in range(options.steps):
            starts = gradcore.randint(len(training) - model.context, (options.batch_size,), device=options.device)
            yield windows_at(training, starts, model.context)

    started = time.perf_counter()
    for step, loss in enumerate(fit(model, batches(), options.steps, options.lr), 1):
        if step % 200 == 0 or step == options.steps:
            losses = f"loss {loss:.3f}  held-out {held_out_loss(model, held_out):.3f}"
            print(f"step {step:5}  {losses}  {time.perf_counter() - started:.0f} s")
    print("".join(symbols[code] for code in sample(model, prompt, options.sample)))


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="a text file")
    parser.add_argument("--prompt", default="", help="how the sample starts")
    parser.add_argument("--sample", type=count, default=400, help="how many characters to sample")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--steps", type=count, default=1000)
    parser.add_argument("--batch-size", type=count, default=16)
    parser.add_argument("--context", type=count, default=64, help="how many characters the model sees")
    parser.add_argument("--layers", type=count, default=4)
    parser.add_argument("--heads", type=count, default=4, help=f"each adds {HEAD_WIDTH} to the width")
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    try:
        run(options)
    except (gradcore.GradcoreError, OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8")  # The locale's encoding may lack some of the text's characters.
    main()
