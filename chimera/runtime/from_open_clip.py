"""The image tower of an open_clip model, with the methods that timm's models have."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

_NO_TEXT = {"context_length": 1, "vocab_size": 1, "width": 1, "heads": 1, "layers": 1}


class OpenClipTower(nn.Module):
    """Its pooled embedding is the one that is matched with texts."""

    def __init__(self, embed_dim: int, vision_cfg: dict[str, Any], quick_gelu: bool) -> None:
        from open_clip import CLIP

        super().__init__()
        name, more = (vision_cfg.get(f"timm_model_{key}") or "" for key in ("name", "kwargs"))
        if ":" in name or "checkpoint_path" in more:
            raise ValueError("its image tower names another repository or file")
        offline = vision_cfg | {"timm_model_pretrained": False}
        self.visual: Any = CLIP(embed_dim, offline, _NO_TEXT, quick_gelu).visual
        inner = getattr(self.visual, "trunk", self.visual)
        self.patch_size = getattr(getattr(inner, "patch_embed", inner), "patch_size", None)
        has_token = hasattr(inner, "class_embedding")
        self.num_prefix_tokens = getattr(inner, "num_prefix_tokens", int(has_token))

    def set_input_size(self, img_size: tuple[int, int]) -> None:
        """Resample the table of positions, which a ResNet has in its attention pool."""
        from timm.layers import resample_abs_pos_embed

        if hasattr(self.visual, "trunk"):
            if hasattr(self.visual.trunk, "set_input_size"):
                self.visual.trunk.set_input_size(img_size=img_size)
            return
        owner = getattr(self.visual, "attnpool", self.visual)
        cells = [side // max(self.patch_size or [32]) for side in img_size]
        old, square = owner.positional_embedding, getattr(owner, "grid_size", None)
        table = resample_abs_pos_embed(old[None], cells, square)[0]
        owner.positional_embedding = nn.Parameter(table, old.requires_grad)

    def forward_intermediates(
        self,
        images: Tensor,
        indices: Sequence[int] | None,
        intermediates_only: bool,
        return_prefix_tokens: bool = False,
        **unused: bool,
    ) -> Any:
        outputs = self.visual.forward_intermediates(
            images,
            indices,
            stop_early=True,
            normalize_intermediates=return_prefix_tokens,
            intermediates_only=intermediates_only,
            output_extra_tokens=return_prefix_tokens,
        )
        stages = outputs["image_intermediates"]
        if return_prefix_tokens:
            stages = list(zip(stages, outputs["image_intermediates_prefix"], strict=True))
        return stages if intermediates_only else (outputs["image_features"], stages)

    def forward_head(self, embedding: Tensor) -> Tensor:
        return embedding
