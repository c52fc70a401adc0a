"""A vision model of the transformers library, with the methods that timm's models have."""

import inspect
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

# The blocks' outputs so far, and after how many to stop. Each thread has its own.
_reading = ContextVar[tuple[list[Tensor], int]]("reading")


class _FarEnough(Exception):
    """Ends a pass after the last block that is read."""


def _collect(block: nn.Module, inputs: Any, output: Any) -> None:
    outputs, wanted = _reading.get()
    outputs.append(output if isinstance(output, Tensor) else output[0])
    if len(outputs) == wanted:
        raise _FarEnough


def model_class(config: dict[str, Any]) -> tuple[Any, Any]:
    """The library's own class for this config, and the config as an object.

    Nothing that would fetch code or weights is let through: nested models, timm's, and kernels.
    """
    from transformers import CONFIG_MAPPING, MODEL_MAPPING

    if (kind := config["model_type"]) not in CONFIG_MAPPING:
        raise ValueError(f"transformers has no model {kind!r}, and no repository's code is run")
    described: Any = CONFIG_MAPPING[kind]
    built: Any = MODEL_MAPPING[described]
    if described.sub_configs or "timm" in kind or built.main_input_name != "pixel_values":
        raise ValueError(f"a {kind!r} is no plain encoder of images")
    plain = {k: v for k, v in config.items() if not ("implementation" in k or "kernels" in k)}
    return built, described.from_dict(plain)


class TransformersModel(nn.Module):
    """Its stages are the outputs of its first list of blocks."""

    def __init__(self, config: dict[str, Any], options: dict[str, Any], prefix: int) -> None:
        """`options` go to the model's class. So many tokens stand before those of the patches."""
        super().__init__()
        built, described = model_class(config)
        self.model = built(described, **options)
        self.num_prefix_tokens = prefix
        if isinstance(patch := getattr(described, "patch_size", None), int):
            self.patch_size = patch, patch
        blocks = next(part for part in self.model.modules() if isinstance(part, nn.ModuleList))
        self._depth = len(blocks)
        for block in blocks:
            block.register_forward_hook(_collect)
        takes = inspect.signature(self.model.forward).parameters
        resamples = "interpolate_pos_encoding" in takes or "clip" in config["model_type"]
        self._options = {"interpolate_pos_encoding": True} if resamples else {}

    def run(self, images: Tensor, blocks: int) -> tuple[list[Tensor], Tensor | None]:
        """At least so many blocks' outputs. The model's last is normalised, and also pooled."""
        outputs: list[Tensor] = []
        # torch cannot trace through an exception, and an export drops what is unused anyway.
        wanted = 0 if torch.compiler.is_exporting() else blocks % self._depth
        token = _reading.set((outputs, wanted))
        try:
            final = self.model(pixel_values=images, return_dict=True, **self._options)
        except _FarEnough:
            return outputs, None
        finally:
            _reading.reset(token)
        if final.last_hidden_state.shape == outputs[-1].shape:
            outputs[-1] = final.last_hidden_state
        return outputs, final.get("pooler_output")

    def forward_intermediates(
        self,
        images: Tensor,
        indices: Sequence[int] | None,
        intermediates_only: bool,
        return_prefix_tokens: bool = False,
        **unused: bool,
    ) -> Any:
        indices = indices or range(self._depth)
        outputs, pooled = self.run(images, max(indices) + 1)
        stages: list[Any] = [self._as_maps(outputs[at], *images.shape[2:]) for at in indices]
        if return_prefix_tokens:
            stages = [(maps, outputs[at]) for maps, at in zip(stages, indices, strict=True)]
        return stages if intermediates_only else (pooled, stages)

    def forward_head(self, pooled: Tensor) -> Tensor:
        return pooled.flatten(1)

    def _as_maps(self, output: Tensor, height: int, width: int) -> Tensor:
        if output.ndim == 4:
            return output
        cells = output[:, self.num_prefix_tokens :]
        stride = round((height * width / cells.shape[1]) ** 0.5)
        return cells.mT.unflatten(2, (height // stride, width // stride))
