"""The stages that follow any embedding of single spots: integrate, smooth and partition."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from spotweave.data import Layout
from spotweave.embed import ProjectionSettings
from spotweave.integrate import Integrated, Integration, IntegrationSettings
from spotweave.partition import (
    Domains,
    EmbeddedTissue,
    EnsembleSettings,
    GuidanceSettings,
    Hints,
    Partition,
    RefinementSettings,
    Request,
)
from spotweave.smooth import Smoothed, Smoother, SmoothingSettings


@dataclass(frozen=True)
class PipelineSettings:
    """The constants of all stages, which are saved with a model.

    The numbers of components and genes in ``projection`` are those of views. The model sets those of the expression.
    """

    projection: ProjectionSettings = field(default_factory=ProjectionSettings)
    integration: IntegrationSettings = field(default_factory=IntegrationSettings)
    smoothing: SmoothingSettings = field(default_factory=SmoothingSettings)
    ensemble: EnsembleSettings = field(default_factory=EnsembleSettings)
    refinement: RefinementSettings = field(default_factory=RefinementSettings)
    guidance: GuidanceSettings = field(default_factory=GuidanceSettings)


@dataclass(frozen=True)
class Spatial:
    """The two stages that lead from the vectors of single spots to the smoothed embedding."""

    integration: Integration
    smoother: Smoother

    @classmethod
    def fit_transform(
        cls,
        vectors: np.ndarray,
        layout: Layout,
        settings: PipelineSettings,
        transcripts: np.ndarray | None = None,
    ) -> tuple[Self, Integrated, Smoothed]:
        """Learn both stages; also returns the outcome of each. ``transcripts`` is as for `Integrated`."""
        integration, integrated = Integration.fit_transform(vectors, layout, settings.integration)
        integrated = replace(integrated, transcripts=transcripts)
        smoother, smoothed = Smoother.fit_transform(integrated, settings.smoothing)
        return cls(integration, smoother), integrated, smoothed

    def for_request(self, tissue: EmbeddedTissue, request: Request) -> EmbeddedTissue:
        """The tissue with as much smoothing as a request asks for."""
        if request.smoothing == 1:
            return tissue
        return replace(tissue, smoothed=self.smoother.transform(tissue.unsmoothed, request.smoothing))


def partition_embedding(
    embedding: np.ndarray, layout: Layout, request: Request, settings: PipelineSettings, hints: Hints | None = None
) -> tuple[Partition, Domains]:
    """Divide an embedding from elsewhere. Only the search, and its choice of a number, integrate and smooth it."""
    if request.method == "search" or request.n_domains == "auto":
        spatial, integrated, smoothed = Spatial.fit_transform(embedding, layout, settings)
        tissue = spatial.for_request(EmbeddedTissue(integrated, smoothed, embedding), request)
    else:
        tissue = EmbeddedTissue.as_given(embedding, layout)
    return Partition.fit_transform(
        tissue, request, settings.ensemble, settings.refinement, settings.guidance, None, hints
    )
