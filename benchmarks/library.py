"""Architectures from timm and transformers, with seeded random weights. Nothing is downloaded."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import torch

Sizes = dict[str, int]
_VOCABULARY = 200


class Architecture(NamedTuple):
    make: Callable[[], torch.nn.Module]
    dims: tuple[int | str, ...]
    sizes: list[Sizes]
    """It is exported at the first, and judged at the others: one smaller and one larger."""
    takes_tokens: bool = False

    def shape(self, sizes: Sizes | None = None, free: Collection[str] = ()) -> list[int | str]:
        return [dim if dim in free else (sizes or self.sizes[0]).get(dim, dim) for dim in self.dims]

    def build(self) -> torch.nn.Module:
        torch.manual_seed(0)
        module = self.make()
        with torch.no_grad():  # many layers start at 0, which would hide their faults
            for parameter in module.parameters():
                parameter += 0.03 * torch.randn_like(parameter)
        return _FirstOutput(module).eval()

    def example(self, sizes: Sizes) -> torch.Tensor:
        shape, seeded = self.shape(sizes), torch.Generator().manual_seed(1)
        if self.takes_tokens:
            return torch.randint(5, _VOCABULARY, shape, generator=seeded)
        return torch.randn(shape, generator=seeded)


class _FirstOutput(torch.nn.Module):
    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result = self.inner(x)
        return result if isinstance(result, torch.Tensor) else result[0]


def _timm(name: str) -> torch.nn.Module:
    import timm

    return timm.create_model(name, num_classes=10)


def _transformers(kind: str, **options: object) -> torch.nn.Module:
    import transformers

    config = transformers.AutoConfig.for_model(kind, **options)
    return transformers.AutoModel.from_config(config, attn_implementation="eager")


def _image(make: Callable[[], torch.nn.Module]) -> Architecture:
    sizes = [{"batch": 1, "height": h, "width": w} for h, w in ((128, 128), (64, 96), (192, 160))]
    return Architecture(make, ("batch", 3, "height", "width"), sizes)


def _sequence(kind: str, lengths: tuple[int, ...], takes_tokens: bool, **options: object) -> Architecture:
    small = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 96}
    make = partial(
        _transformers, kind, vocab_size=_VOCABULARY, pad_token_id=0, use_cache=False, **small, **options
    )
    return Architecture(make, ("batch", "seq"), [{"batch": 1, "seq": n} for n in lengths], takes_tokens)


_IMAGE_MODELS = """resnet18 mobilenetv3_small_100 convnext_atto regnetx_002 ghostnet_100 poolformer_s12
    edgenext_xx_small mobilevit_xxs hardcorenas_a twins_pcpvt_small"""
_TEXT_MODELS = "bert roberta albert mpnet deberta-v2 roformer gpt2 gpt_neox llama bloom"

ARCHITECTURES = {
    "dinov2": _image(partial(_transformers, "dinov2", hidden_size=96, num_hidden_layers=2, patch_size=16)),
    "segformer": _image(partial(_transformers, "segformer", depths=[1, 1, 1, 1])),
    **{kind: _sequence(kind, (24, 9, 41), takes_tokens=True) for kind in _TEXT_MODELS.split()},
    **{
        kind: _sequence(kind, (8000, 5000, 12345), takes_tokens=False, conv_dim=[16] * 7)
        for kind in ("wav2vec2", "hubert")
    },
    **{name: _image(partial(_timm, name)) for name in _IMAGE_MODELS.split()},
}
