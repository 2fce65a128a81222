"""Fine-tune a pretrained GPT-2 on a text file, then sample from it.

    python examples/finetune_gpt2.py --data book.txt --prompt "Once" --out tuned

The weights come from the Hugging Face hub, or from a folder given as --weights. The last tenth of the text is held out.
"""

import argparse
import json
import shutil
import sys
import time
from pathlib import Path

from char_gpt import count, read_text, windows_at
from tokenizers import Tokenizer

import gradcore
import gradcore.nn.functional as F
from gradcore import nn, optim
from gradcore.models import pretrained_file


class Projection(nn.Module):
    """A linear layer whose weight is (inputs, outputs), as GPT-2's files have it."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight, self.bias = nn.Parameter(gradcore.zeros(inputs, outputs)), nn.Parameter(gradcore.zeros(outputs))

    def forward(self, x):
        return F.linear(x, self.weight.T, self.bias)


class Block(nn.Module):
    """Its members have the names that the files give them."""

    def __init__(self, config):
        super().__init__()
        width, eps = config["n_embd"], config["layer_norm_epsilon"]
        inner = config.get("n_inner") or 4 * width
        self.heads, self.attention_dropout = config["n_head"], config["attn_pdrop"]
        self.ln_1, self.ln_2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attn = nn.ModuleDict({"c_attn": Projection(width, 3 * width), "c_proj": Projection(width, width)})
        self.mlp = nn.ModuleDict({"c_fc": Projection(width, inner), "c_proj": Projection(inner, width)})
        self.dropout = nn.Dropout(config["resid_pdrop"])

    def forward(self, x):
        parts = self.attn.c_attn(self.ln_1(x)).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        dropout = self.attention_dropout if self.training else 0.0
        heads = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout, is_causal=True)
        x = x + self.dropout(self.attn.c_proj(heads.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh")))


class GPT2(nn.Module):
    def __init__(self, config):
        super().__init__()
        width, self.context = config["n_embd"], config["n_positions"]
        self.wte, self.wpe = nn.Embedding(config["vocab_size"], width), nn.Embedding(self.context, width)
        self.dropout = nn.Dropout(config["embd_pdrop"])
        self.h = nn.Sequential(*[Block(config) for _ in range(config["n_layer"])])
        self.ln_f = nn.LayerNorm(width, config["layer_norm_epsilon"])

    def features(self, tokens):
        return self.ln_f(self.h(self.dropout(self.wte(tokens) + self.wpe.weight[: tokens.shape[1]])))

    def forward(self, tokens):
        return F.linear(self.features(tokens), self.wte.weight)

    def loss(self, windows):
        """The cross-entropy of each window's tokens, given those before them."""
        return F.cross_entropy(self(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def load_model(source):
    config = json.loads(pretrained_file(source, "config.json").read_text("utf-8"))
    is_plain = config.get("scale_attn_weights", True) and not config.get("scale_attn_by_inverse_layer_idx")
    is_tied = config.get("tie_word_embeddings", True)
    if (config.get("model_type"), config.get("activation_function")) != ("gpt2", "gelu_new") or not (
        is_plain and is_tied
    ):
        raise ValueError(f"{source} is not a plain GPT-2, such as distilbert/distilgpt2 or openai-community/gpt2.")
    state = {key.removeprefix("transformer."): x for key, x in gradcore.load(pretrained_file(source)).items()}
    # Some files also hold each block's causal mask, and a copy of the tied weight.
    spare = (".attn.bias", ".attn.masked_bias", "lm_head.weight")
    model = GPT2(config)
    model.load_state_dict({key: x for key, x in state.items() if not key.endswith(spare)})
    return model


def load_tokenizer(source):
    tokenizer = Tokenizer.from_file(str(pretrained_file(source, "tokenizer.json")))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # From version 1, it must be compiled.


def save_model(model, source, folder):
    for name in ("config.json", "tokenizer.json"):
        if (original := pretrained_file(source, name)).resolve() != (folder / name).resolve():
            shutil.copyfile(original, folder / name)
    gradcore.save(model.state_dict(prefix="transformer."), folder / "model.safetensors")


@gradcore.no_grad()
def held_out_loss(model, tokens, context):
    """The loss of up to 16 windows, evenly spread."""
    room = len(tokens) - context
    starts = gradcore.arange(0, room, max(context, -(-room // 16)), device=tokens.device)
    model.eval()
    return sum(model.loss(window[None]).item() for window in windows_at(tokens, starts, context)) / len(starts)


@gradcore.no_grad()
def sample(model, tokens, length, context, temperature=0.8):
    model.eval()
    for _ in range(length):
        logits = F.linear(model.features(tokens[None, -context:])[0, -1], model.wte.weight)
        tokens = gradcore.cat([tokens, gradcore.multinomial(F.softmax(logits / temperature, dim=-1), 1)])
    return tokens.tolist()


def run(options):
    text, encoding = read_text(options.data)
    print(f"Read {options.data} as {encoding}.", file=sys.stderr)
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    model, context = load_model(options.weights).to(options.device), options.context
    if context > model.context:
        raise ValueError(f"{options.weights} sees at most {model.context} tokens. Give a smaller --context.")
    tokenizer = load_tokenizer(options.weights)
    tokens = gradcore.tensor(tokenizer.encode(text).ids, device=options.device)
    if len(tokens) < (needed := 10 * (context + 1)):
        raise ValueError(f"{options.data} has {len(tokens)} tokens. Give {needed} or more, or a smaller --context.")
    training, held_out = tokens[: -(len(tokens) // 10)], tokens[-(len(tokens) // 10) :]
    print(f"{len(tokens):,} tokens; {sum(p.numel() for p in model.parameters()):,} weights")
    print(f"step {0:4}  held-out {held_out_loss(model, held_out, context):.3f}")

    gradcore.manual_seed(options.seed)
    optimizer = optim.AdamW(optim.decay_groups(model, 0.01), lr=options.lr)
    schedule = optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / options.steps)
    started = time.perf_counter()
    for step in range(1, options.steps + 1):
        starts = gradcore.randint(len(training) - context, (options.batch_size,), device=options.device)
        optimizer.zero_grad()
        loss = model.train().loss(windows_at(training, starts, context))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 25 == 0 or step == options.steps:
            losses = f"held-out {held_out_loss(model, held_out, context):.3f}  loss {loss:.3f}"
            print(f"step {step:4}  {losses}  {time.perf_counter() - started:.0f} s")

    if options.out:
        save_model(model, options.weights, options.out)
    prompt = (
        gradcore.tensor(tokenizer.encode(options.prompt).ids, device=options.device) if options.prompt else tokens[:1]
    )
    print(tokenizer.decode(sample(model, prompt, options.sample, context)))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="a text file")
    parser.add_argument("--weights", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    parser.add_argument("--out", type=Path, help="a folder for the new model, which --weights can then name")
    parser.add_argument("--prompt", default="", help="how the sample starts")
    parser.add_argument("--sample", type=count, default=50, help="how many tokens to sample")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--steps", type=count, default=100)
    parser.add_argument("--batch-size", type=count, default=4)
    parser.add_argument("--context", type=count, default=64, help="how many tokens the model sees")
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    try:
        run(options)
    except (gradcore.GradcoreError, OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8")  # The locale's encoding may lack some of the text's characters.
    main()
