"""A PRM with no model of its own: a linear head on the states that the policy has computed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch.nn.functional import rms_norm

from langchain_throw.errors import ModelLoadError
from langchain_throw.files import FileKind
from langchain_throw.scorers.confidence import digit_tokens, total_entropy
from langchain_throw.scorers.source import SHIPPED_HEADS
from langchain_throw.search.protocols import (
    NewSteps,
    Scorer,
    StepScore,
    Token,
    features_of,
    sampled,
)

FORMAT = "langchain-throw-head"
FORMAT_VERSION = 1
HEAD_FILE = FileKind("a PRM head", FORMAT.encode())
SEPARATOR = "\n"
STATISTICS = 11
"""How many of a step's features, at the end, are not hidden states."""


def step_features(tokens: Sequence[Token]) -> torch.Tensor:
    """The mean hidden state, how unsure the policy was, and whether the solution ends here.

    These are part of the format: a change to them needs a new version of heads and of samples.
    """
    is_last, tokens = tokens[-1].end is not None, sampled(tokens)
    states = torch.stack([each.states for each in features_of(tokens)]).float()
    mean_states = rms_norm(states, states.shape[-1:]).mean(0).flatten()
    statistics = [*_doubt(tokens), *_doubt(digit_tokens(tokens)), is_last]
    return torch.cat([mean_states, torch.tensor(statistics).log1p()])


def _doubt(tokens: Sequence[Token]) -> list[float]:
    entropy = total_entropy(tokens)
    surprisal = sum(each.surprisal for each in features_of(tokens))
    count = max(1, len(tokens))
    return [len(tokens), entropy, surprisal, entropy / count, surprisal / count]


@dataclass(frozen=True)
class Weights:
    weight: torch.Tensor
    bias: torch.Tensor

    def __call__(self, features: torch.Tensor) -> torch.Tensor:
        """From the features of steps, the log-odds of their scores."""
        return features.float() @ self.weight + self.bias


@dataclass(frozen=True)
class Head(Scorer):
    weights: Weights
    layers: tuple[int, ...]
    backbone: str
    fingerprint: str

    separator = SEPARATOR

    @property
    def feature_layers(self) -> tuple[int, ...]:
        return self.layers

    def score(self, steps: NewSteps) -> list[StepScore]:
        return [StepScore(self._score(tokens) if sampled(tokens) else 1.0) for _, tokens in steps]

    def _score(self, tokens: Sequence[Token]) -> float:
        return float(self.weights(step_features(tokens)).sigmoid())

    def check_backbone(self, name: str, fingerprint: str) -> None:
        if fingerprint != self.fingerprint:
            raise ModelLoadError(
                f"This PRM head reads the hidden states of {self.backbone!r}, and {name!r} has "
                "other weights. Set prm='confidence', or fit a head with `throw fit-prm`."
            )

    def check_shape(self, layers: int, hidden_size: int) -> None:
        has_layers = all(layer in range(1, layers + 1) for layer in self.layers)
        weight, bias = self.weights.weight, self.weights.bias
        shapes = weight.shape, bias.numel()
        fits = has_layers and shapes == ((len(self.layers) * hidden_size + STATISTICS,), 1)
        if not (fits and (weight + bias).isfinite().all()):
            raise ModelLoadError("This PRM head is damaged. Copy it again, or refit it.")

    def save(self, path: Path) -> None:
        metadata = {
            "format": FORMAT,
            "format_version": str(FORMAT_VERSION),
            "backbone": self.backbone,
            "backbone_fingerprint": self.fingerprint,
            "layers": json.dumps(self.layers),
        }
        HEAD_FILE.write(
            path, save({"weight": self.weights.weight, "bias": self.weights.bias}, metadata)
        )

    @classmethod
    def load(cls, name: str) -> Head:
        try:
            with safe_open(SHIPPED_HEADS.get(name) or Path(name).expanduser(), "pt") as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != FORMAT:
                    raise ValueError("it is some other safetensors file")
                if (version := metadata["format_version"]) != str(FORMAT_VERSION):
                    raise ModelLoadError(
                        f"The head {name!r} has format version {version}, and this release reads "
                        f"version {FORMAT_VERSION}. Upgrade langchain-throw."
                    )
                return cls(
                    Weights(file.get_tensor("weight").clone(), file.get_tensor("bias").clone()),
                    layers=tuple(json.loads(metadata["layers"])),
                    backbone=metadata["backbone"],
                    fingerprint=metadata["backbone_fingerprint"],
                )
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise ModelLoadError(
                f"prm={name!r} is damaged or not a PRM head ({error}). Use 'smol-head', "
                "'smol3-head', 'confidence', a file made by `throw fit-prm`, or the Hub name or "
                "folder of a PRM."
            ) from error
