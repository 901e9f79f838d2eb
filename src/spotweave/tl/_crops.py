"""Ways to describe square crops of an image by numbers."""

import os
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from anndata import AnnData

from spotweave.messages import announce, import_extra, progress

_CROPS_PER_BATCH = 32
_QUANTILES = (0.9, 0.5, 0.1)

# From a padded RGB image, the (x, y) pixel at the centre of each crop, and the crops' radius, to a row for each crop.
Describe = Callable[[np.ndarray, np.ndarray, int], pd.DataFrame]


def _crop_batches(image: np.ndarray, centres: np.ndarray, radius: int) -> Iterator[np.ndarray]:
    """The square around each centre, in batches of shape (crops, channels, side, side)."""
    side = 2 * radius + 1
    # Some versions of NumPy's stubs allow only one axis.
    windows = np.lib.stride_tricks.sliding_window_view(image, (side, side), (0, 1))  # type: ignore[call-overload, unused-ignore]
    for start in progress(range(0, len(centres), _CROPS_PER_BATCH), "Image features"):
        x, y = (centres[start : start + _CROPS_PER_BATCH] - radius).T
        yield windows[y, x]


def summary_features(image: np.ndarray, centres: np.ndarray, radius: int) -> pd.DataFrame:
    """The same as squidpy's summary, which builds a container for each crop and so takes far longer than the fit."""
    parts = [
        np.stack([*np.quantile(crops, _QUANTILES, (2, 3)), crops.mean((2, 3)), crops.std((2, 3))], -1)
        for crops in _crop_batches(image, centres, radius)
    ]
    statistics = [*(f"quantile-{q}" for q in _QUANTILES), "mean", "std"]
    columns = [f"summary_ch-{channel}_{name}" for channel in range(3) for name in statistics]
    return pd.DataFrame(np.concatenate(parts).reshape(len(centres), -1), columns=columns)


def squidpy_features(
    image: np.ndarray, centres: np.ndarray, radius: int, *, features: list[str], n_jobs: int
) -> pd.DataFrame:
    """Squidpy's own features of each crop."""
    import squidpy as sq

    library = {"image": {"scalefactors": {"spot_diameter_fullres": 2 * radius}}}
    obs = pd.DataFrame(index=pd.RangeIndex(len(centres)).astype(str))
    return sq.im.calculate_image_features(
        AnnData(obs=obs, obsm={"spatial": centres}, uns={"spatial": library}),
        sq.im.ImageContainer(image, dims=("y", "x", "channels")),
        features=features,
        # By default each crop's bins span its own range, so that no two spots' bins would mean the same.
        features_kwargs={"histogram": {"v_range": (0, 255)}},
        copy=True,
        n_jobs=n_jobs,
        show_progress_bar=len(centres) * len(features) > 5000 or "texture" in features,
    )


@announce("Loading the image network")
def load_network(name: str | os.PathLike[str], input_size: int, device: str) -> Describe:
    """A function that gives the network's last layer, averaged over each crop."""
    import torch

    transformers = import_extra("transformers", "histology")

    try:
        # Only the settings are read: transformers' own image processors need torchvision.
        settings = transformers.ImageProcessingMixin.get_image_processor_dict(name)[0]
        with torch.random.fork_rng(devices=[]):
            model = transformers.AutoModel.from_pretrained(
                name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
            )
    except (OSError, ValueError) as error:
        raise ValueError(
            f"The network {str(name)!r} could not be loaded. It must be an image model that transformers knows, with "
            f"safetensors weights and a preprocessor_config.json, in a folder or on the Hugging Face Hub. ({error})"
        ) from error
    model.to(device).eval()
    mean = torch.tensor(settings.get("image_mean", 0.0), device=device).reshape(-1, 1, 1)
    std = torch.tensor(settings.get("image_std", 1.0), device=device).reshape(-1, 1, 1)
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}

    @torch.inference_mode()
    def describe(image: np.ndarray, centres: np.ndarray, radius: int) -> pd.DataFrame:
        parts = []
        for batch in _crop_batches(image, centres, radius):
            crops = torch.from_numpy(batch).to(device) / 255
            crops = torch.nn.functional.interpolate(crops, input_size, mode="bilinear", antialias=True)
            # Not the pooler's output: a checkpoint made for classification leaves that layer random.
            hidden = model(pixel_values=(crops - mean) / std, **options).last_hidden_state
            parts.append(hidden.mean((2, 3) if hidden.ndim == 4 else 1).cpu().numpy())
        return pd.DataFrame(np.concatenate(parts))

    return describe
