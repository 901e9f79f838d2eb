"""The stages joined: embed, integrate, smooth, partition. A `Fit` holds what they learned, and has a file."""

from ._encoder import Encoded, Encoder, EncoderType, History, SpectralEncoder
from ._file import FORMAT_VERSION, Header, SavedModel, write_model
from ._fit import Fit, closed_form
from ._stages import PipelineSettings, Spatial, partition_embedding

__all__ = [
    "FORMAT_VERSION",
    "Encoded",
    "Encoder",
    "EncoderType",
    "Fit",
    "Header",
    "History",
    "PipelineSettings",
    "SavedModel",
    "Spatial",
    "SpectralEncoder",
    "closed_form",
    "partition_embedding",
    "write_model",
]
