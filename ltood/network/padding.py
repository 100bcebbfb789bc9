"""Which patches of a padded square a vision transformer can leave out. A 4:3 photo is a quarter padding."""

import torch
import torch.nn.functional as F
from torch import Tensor


def needed_tokens(pixels: Tensor, patch: int, leading: int) -> Tensor:
    """Image x token: the `leading` tokens, and the patches inside margins that have exactly the corner's colour.

    It goes by the pixels alone, so that an exported model needs no other input. Opposite margins are equally wide, and
    the middle always stays.
    """
    count = pixels.shape[-1] // patch
    differs = (pixels != pixels[:, :, :1, :1]).any(1)[:, : count * patch, : count * patch]
    middle = torch.arange(count, device=pixels.device) >= (count - 1) // 2

    def inside(lines: Tensor) -> Tensor:
        used = lines.unflatten(1, (count, patch)).any(2)
        reached = ((used | used.flip(1)).cumsum(1) > 0) | middle
        return reached & reached.flip(1)

    patches = inside(differs.any(2))[:, :, None] & inside(differs.any(1))[:, None]
    return F.pad(patches.flatten(1), (leading, 0), value=True)
