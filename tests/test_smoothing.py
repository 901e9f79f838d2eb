"""Anisotropic smoothing, its learned amount, and batch correction."""

import numpy as np
import pytest
from anndata import AnnData
from sklearn.metrics import adjusted_rand_score

import spotweave as sw
from spotweave.data import Layout, Setup
from spotweave.graph import diffuse, mean_operator, spatial_graph
from spotweave.integrate import Integrated, Integration, IntegrationSettings
from spotweave.smooth import Smoother, SmoothingSettings, anisotropic_weights


def layout_of(xy, slices=None):
    adata = AnnData(shape=(len(xy), 1), obsm={"spatial": xy})
    adata.obs["slice"] = 0 if slices is None else slices
    return Layout.read(adata, Setup.resolve(adata, slice_key="slice"), np.zeros(len(xy)))


def stripes(layout, n_stripes, noise, angle=0.0, seed=0):
    """Noisy and clean values of stripes across the unit square."""
    rng = np.random.default_rng(seed)
    across = (layout.xy[:, :2] @ [np.cos(angle), np.sin(angle)] * n_stripes // 1).astype(int) % 4
    clean = np.eye(6)[across]
    return (clean + noise * rng.normal(size=clean.shape)).astype(np.float32), clean


def test_a_fraction_of_a_hop_goes_part_of_the_way():
    layout = layout_of(np.random.default_rng(0).random((50, 2)))
    operator, values = mean_operator(spatial_graph(layout)), stripes(layout, 2, 1)[0]
    dense = operator.toarray()
    np.testing.assert_allclose(
        diffuse(operator, values, 2.25), (0.75 * np.eye(50) + 0.25 * dense) @ dense @ dense @ values, atol=1e-5
    )


@pytest.mark.parametrize(("angle", "n_axes"), [(0.0, 2), (0.6, 2), (2.0, 2), (0.6, 3)])
def test_following_the_layers_denoises_layers_better_than_any_plain_average(angle, n_axes):
    layout = layout_of(np.random.default_rng(1).random((4000, n_axes)))
    noisy, clean = stripes(layout, 8 if n_axes == 2 else 3, 0.7, angle)
    graph = spatial_graph(layout, 12)
    oriented = mean_operator(anisotropic_weights(graph, layout.xy, noisy, SmoothingSettings()))
    np.testing.assert_allclose(oriented.sum(1), 1, atol=1e-5)

    def least_error(operator):
        return min(np.square(diffuse(operator, noisy, hops) - clean).mean() for hops in (1, 2, 4, 8, 16))

    assert least_error(oriented) < 0.88 * least_error(mean_operator(graph))


def test_smoothing_grows_with_noise_and_with_the_width_of_domains():
    layout = layout_of(np.random.default_rng(2).random((3000, 2)))

    def hops(n_stripes, noise):
        spots = Integrated.unchanged(stripes(layout, n_stripes, noise)[0], layout)
        return Smoother.fit_transform(spots, SmoothingSettings())[0].hops

    assert hops(4, 0.1) < hops(4, 1) < hops(4, 2)
    assert hops(14, 1) < hops(4, 1)


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_that_lacks_domains_gets_its_true_shift_where_centring_fails(seed):
    rng = np.random.default_rng(seed)
    xy = np.vstack([rng.random((2000, 2)), rng.random((1000, 2)) * [0.5, 1]])
    layout = layout_of(xy, np.repeat([0, 1], [2000, 1000]))
    z, _ = stripes(layout, 4, 0.3, seed=seed)
    shift = rng.normal(0, 0.15, 6)
    z[layout.batches == 1] += shift
    shifts = Integration.fit_transform(z, layout, IntegrationSettings())[1].shifts
    by_centring = z[layout.batches == 1].mean(0) - z[layout.batches == 0].mean(0)
    assert np.linalg.norm(shifts[1] - shifts[0] - shift) < 0.1 < 0.4 < np.linalg.norm(by_centring - shift)


def test_tissue_that_training_lacked_is_unfamiliar():
    layout = layout_of(np.random.default_rng(3).random((2000, 2)))
    integration, _ = Integration.fit_transform(stripes(layout, 3, 0.4)[0], layout, IntegrationSettings())
    z, clean = stripes(layout, 4, 0.4, seed=1)
    known, novel = integration.familiarity(integration.transform(z, layout)), clean[:, 3] == 1
    assert np.median(known[novel]) < 0.1
    assert np.median(known[~novel]) == 1


@pytest.mark.parametrize(("n_spots", "n_slices", "seed"), [(1000, 1, 2), (600, 2, 0)])
def test_a_small_nucleus_beats_a_cut_through_smoothed_noise_or_between_slices(n_spots, n_slices, seed):
    adata = sw.datasets.simulate(n_spots, n_slices=n_slices, n_domains=2, seed=seed)
    sw.tl.domains(adata, 2)
    assert adjusted_rand_score(adata.obs["annotation"], adata.obs["domain"]) > 0.7
