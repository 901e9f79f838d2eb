"""All that a model learned. It never changes: another partition gives another `Fit`."""

from dataclasses import dataclass, replace
from typing import Generic, Self

import numpy as np

from spotweave.data import Layout, Reference, Tissue
from spotweave.embed import View
from spotweave.integrate import Integrated, profile_agreement
from spotweave.partition import Domains, EmbeddedTissue, Hints, Partition, Request
from spotweave.smooth import Smoothed

from ._encoder import Encoded, EncoderType, History, SpectralEncoder
from ._stages import PipelineSettings, Spatial


@dataclass(frozen=True)
class TrainingSpots:
    """The `Tissue.fingerprint` of the training data, with their `Integrated` vectors and shifts.

    ``batches`` is None unless the integration found sections that no column names.
    """

    fingerprint: str
    batches: np.ndarray | None
    vectors: np.ndarray
    shifts: np.ndarray
    spot_shifts: np.ndarray | None


@dataclass(frozen=True)
class Division:
    """A partition, with the fingerprint and the domains of the spots that it was fitted on.

    ``names`` has one for each domain of the partition, and domains of one name are shown as one. ``colors`` has those
    of the first domains, which had them in the hints.
    """

    partition: Partition
    fingerprint: str
    domains: Domains
    names: tuple[str, ...]
    colors: tuple[str, ...] | None


@dataclass(frozen=True)
class Fit(Generic[EncoderType]):
    """The state of each stage.

    Data are the training data if they have the same `Tissue.fingerprint`: the same spots, places and values, in any
    order. They then get their trained vectors and domains, and any other data are transformed.

    Attributes
    ----------
    references
        How the expression was read, and then each view.
    encoder, views
        The first stage. A spot's vector is that of the encoder, followed by the components of each view.
    spatial
        Integration and smoothing.
    division
        The partition, once there is one.
    training
        What the stages made of the training spots.
    settings
        The constants.
    history
        The training curves.
    """

    references: list[Reference]
    encoder: EncoderType
    views: list[View]
    spatial: Spatial
    division: Division | None
    training: TrainingSpots
    settings: PipelineSettings
    history: History

    @classmethod
    def fit_transform(
        cls, tissue: Tissue, layout: Layout, encoded: Encoded[EncoderType], settings: PipelineSettings
    ) -> tuple[Self, EmbeddedTissue]:
        """Join the views to an encoder's vectors, and learn to integrate and smooth them.

        ``layout`` is that of the tissue, in which sections may already have been found.
        """
        if not np.isfinite(encoded.latent).all():
            raise FloatingPointError("Training diverged to NaN. Train again with a lower learning rate.")
        expression = tissue.expression
        latent = encoded.latent.astype(np.float32, copy=False)
        references = [expression.reference(encoded.encoder.gene_weights(len(expression.names)))]
        views = []
        parts = [latent]
        for values in tissue.views.values():
            view, components = View.fit_transform(values, latent, layout, settings.projection)
            references.append(values.reference(view.projection.gene_weights(len(values.names))))
            views.append(view)
            parts.append(components)

        transcripts = _transcripts(tissue, views)
        spatial, integrated, smoothed = Spatial.fit_transform(_joined(parts), layout, settings, transcripts)
        batches = None if integrated.layout is tissue.layout else integrated.layout.batches
        training = TrainingSpots(
            tissue.fingerprint, batches, integrated.vectors, integrated.shifts, integrated.spot_shifts
        )
        fit = cls(references, encoded.encoder, views, spatial, None, training, settings, encoded.history)
        return fit, fit._embedded(integrated, smoothed)

    def was_trained_on(self, tissue: Tissue) -> bool:
        """Whether these are the training data."""
        return tissue.fingerprint == self.training.fingerprint

    def transform(self, tissue: Tissue) -> EmbeddedTissue:
        """Embed, integrate and smooth any spots."""
        if self.was_trained_on(tissue):
            training = self.training
            layout = tissue.layout if training.batches is None else replace(tissue.layout, batches=training.batches)
            integrated = Integrated(layout, training.vectors, training.shifts, training.spot_shifts)
        else:
            views = zip(self.views, tissue.views.values(), strict=True)
            parts = [self.encoder.transform(tissue)]
            parts += [view.transform(values, tissue.layout) for view, values in views]
            integrated = self.spatial.integration.transform(_joined(parts), tissue.layout)
        integrated = replace(integrated, transcripts=_transcripts(tissue, self.views))
        return self._embedded(integrated, self.spatial.smoother.transform(integrated))

    def latent(self, embedded: EmbeddedTissue) -> np.ndarray:
        """The encoder's part of each spot's vector."""
        return embedded.unsmoothed.vectors[:, : self._n_latent]

    def divided(
        self,
        tissue: Tissue,
        embedded: EmbeddedTissue,
        request: Request,
        spots: np.ndarray,
        judge: EmbeddedTissue | None,
        hints: Hints | None = None,
    ) -> Self:
        """The same fit, with a partition of some ``spots`` of a tissue. The others take no part, but get a domain.

        ``judge`` is as for `Partition.fit_transform`. ``hints`` are those of ``spots``, in their order.
        """
        requested = self.spatial.for_request(embedded, request)
        settings = (self.settings.ensemble, self.settings.refinement, self.settings.guidance)
        hints = None if hints is None else hints.select(np.argsort(spots))
        if len(spots) == len(tissue.layout):
            partition, domains = Partition.fit_transform(requested, request, *settings, judge, hints)
        else:
            spots = np.sort(spots)
            judge = None if judge is None else judge.select(spots)
            partition, found = Partition.fit_transform(requested.select(spots), request, *settings, judge, hints)
            domains = partition.transform(requested)
            domains.probabilities[spots] = found.probabilities
            domains.confidence[spots] = found.confidence
            if found.levels is not None:
                levels = found.levels.set_axis(spots).reindex(range(len(tissue.layout)), fill_value=-1)
                domains = replace(domains, levels=levels)
        k = domains.probabilities.shape[1]
        names = tuple(map(str, range(k))) if hints is None else hints.domain_names(k)
        colors = None if hints is None else hints.colors
        return replace(self, division=Division(partition, tissue.fingerprint, domains, names, colors))

    def require_division(self) -> Division:
        """The partition, which must be there."""
        if self.division is None:
            raise RuntimeError("The model has no domains yet. Call fit_domains() first.")
        return self.division

    def labelled(self, tissue: Tissue, embedded: EmbeddedTissue) -> Domains:
        """The domains of any spots, as the partition alone sees them."""
        division = self.require_division()
        if tissue.fingerprint == division.fingerprint:
            return division.domains
        return division.partition.transform(self.spatial.for_request(embedded, division.partition.request))

    def domains(self, tissue: Tissue, embedded: EmbeddedTissue) -> Domains:
        """The spots as `labelled`, with a confidence that is lower where new tissue is unlike any in training."""
        domains = self.labelled(tissue, embedded)
        if tissue.fingerprint == self.require_division().fingerprint:
            return domains
        known = self.spatial.integration.familiarity(embedded.unsmoothed)
        known *= profile_agreement(tissue.expression, self.references[0], self.spatial.integration.settings)
        return replace(domains, confidence=domains.confidence * known)

    @property
    def _n_latent(self) -> int:
        return self.training.vectors.shape[1] - sum(view.n_dimensions for view in self.views)

    def _embedded(self, integrated: Integrated, smoothed: Smoothed) -> EmbeddedTissue:
        layout = integrated.layout
        latent, views = np.hsplit(integrated.vectors, [self._n_latent])
        uncorrected = [view.projection.integration is None for view in self.views for _ in range(view.n_dimensions)]
        if self.views:
            views = np.where(uncorrected, integrated.at()[:, self._n_latent :], views)
        embedding = self.encoder.embedding(latent, views, smoothed.embedding, layout)
        return EmbeddedTissue(integrated, smoothed, embedding)


def closed_form(tissue: Tissue, settings: PipelineSettings) -> EmbeddedTissue:
    """A tissue as the default model embeds it, whose vectors are the spots' own."""
    encoded = SpectralEncoder.fit_transform(tissue, settings.projection)
    return Fit.fit_transform(tissue, tissue.layout, encoded, settings)[1]


def _transcripts(tissue: Tissue, views: list[View]) -> np.ndarray | None:
    """The counts on which each spot's vector rests. A view of full weight adds as many as the median spot has."""
    transcripts = tissue.transcripts
    if transcripts is None or not views:
        return transcripts
    return transcripts + np.median(transcripts) * np.float32(sum(view.weight for view in views))


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return np.hstack(parts) if len(parts) > 1 else parts[0]
