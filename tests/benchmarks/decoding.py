"""Decode speed beside transformers' `generate`, in one run.

python -m tests.benchmarks.decoding [--device cuda] [--dtype int8] [--random-weights]
"""

import argparse
import tempfile
import time

import torch
from transformers import AutoModelForCausalLM

from langchain_throw.assembly.engine import Engine
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import SMOL
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.devices import choose_device

PROBLEM = (
    "A bakery sells muffins in boxes of 6 and cookies in bags of 15. On Monday it sold 14 boxes "
    "and 9 bags, and on Tuesday half as many boxes and twice as many bags. Each muffin earns 2 "
    "dollars and each cookie 1 dollar. How much did the bakery earn?"
)


def with_random_weights(name, folder, device):
    checkpoint = Checkpoint(name)
    checkpoint.tokenizer.save_pretrained(folder)
    with device:
        model = AutoModelForCausalLM.from_config(checkpoint.config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    return folder


def best_seconds(run, tokens, repeats):
    run(2)
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        run(tokens)
        times.append(time.perf_counter() - started)
    return min(times)


def compare(model, args):
    options = Options(
        preset="smol",
        model=model,
        prm="confidence",
        calculator=False,
        strategy="best_of_n",
        early_stop=False,
        n=args.n,
        device=args.device,
        dtype=args.dtype,
        backend="transformers",
        seed=0,
    )
    engine = Engine(Plan.of(options))
    engine.backend.checkpoint.end_tokens = set()  # Both sides decode the same number of tokens.

    def question(tokens):
        return Plan.of(options.overridden(max_tokens=tokens)).question([("user", PROBLEM)])

    def ours(tokens):
        result = engine.scheduler.solve(engine.job(question(tokens)))
        assert result.usage.policy_tokens == args.n * tokens

    our_seconds = best_seconds(ours, args.tokens, args.repeats)

    dtype = "float32" if engine.backend.dtype == "int8" else engine.backend.dtype
    stock = AutoModelForCausalLM.from_pretrained(model, dtype=dtype).to(engine.backend.device)
    prompt = torch.tensor(
        [engine.backend.prompts.encode(question(1))], device=engine.backend.device
    )

    def generate(tokens):
        stock.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            num_return_sequences=args.n,
            do_sample=True,
            temperature=0.7,
            top_k=0,
            top_p=1.0,
            repetition_penalty=1.0,
            min_new_tokens=tokens,
            max_new_tokens=tokens,
        ).tolist()

    stock_seconds = best_seconds(generate, args.tokens, args.repeats)
    total = args.n * args.tokens
    print(
        f"{args.n} branches of {args.tokens} tokens after a prompt of {prompt.shape[1]}, "
        f"{engine.backend.device}, {'random' if args.random_weights else 'real'} weights\n"
        f"langchain_throw ({engine.backend.dtype}): {total / our_seconds:.1f} tokens/s\n"
        f"generate ({dtype}): {total / stock_seconds:.1f} tokens/s\n"
        f"ratio: {stock_seconds / our_seconds:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOL.model)
    parser.add_argument("--device")
    parser.add_argument("--dtype")
    parser.add_argument("--n", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--random-weights", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = args.model
        if args.random_weights:
            model = with_random_weights(model, folder, choose_device(args.device))
        compare(model, args)


if __name__ == "__main__":
    main()
