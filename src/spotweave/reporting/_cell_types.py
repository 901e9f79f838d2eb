"""The section on deconvolved cell types."""

from anndata import AnnData

from spotweave import pl, tl
from spotweave.result import PROPORTIONS_KEY, cell_type_source

from ._pictures import figure_picture
from ._sections import Content, Sections

_TYPES_LISTED = 3
_MOST_MAPS = 12


def cell_types(sections: Sections) -> Content | None:
    """Each domain's types and suggested name, and maps of the first slice, if the spots have been deconvolved."""
    adata = sections.adata
    if cell_type_source(adata, None) is None:
        return None
    labels = sections.labels
    proportions = adata.obsm[PROPORTIONS_KEY]
    checks = adata.obs.reindex(columns=["cell_type_uncertainty", "cell_type_unexplained"])
    obs = checks.assign(domain=labels.values, slice=sections.slices)
    scratch = AnnData(obs=obs, obsm={PROPORTIONS_KEY: proportions, "spatial": adata.obsm[sections.setup.spatial_key]})

    shares = proportions.groupby(labels.values, observed=True).mean()
    means = checks.groupby(labels.values, observed=True).mean()
    rows = [
        {
            "name": domain,
            "color": sections.colors[domain],
            "suggestion": suggestion,
            "types": shares.loc[domain].nlargest(_TYPES_LISTED).to_dict(),
            "uncertainty": means.loc[domain, "cell_type_uncertainty"],
            "unexplained": means.loc[domain, "cell_type_unexplained"],
        }
        for domain, suggestion in tl.suggest_names(scratch).items()
    ]
    first = sections.slices.categories[0]
    in_first = scratch[sections.slices == first]
    shown = list(proportions.mean().nlargest(_MOST_MAPS).index)
    return {
        "rows": rows,
        "record": adata.uns["cell_type_deconvolution"],
        "n_types": proportions.shape[1],
        "n_shown": len(shown),
        "slice": first,
        "maps": figure_picture(pl.cell_types(in_first, shown, slice_key=False)),
        "checks": figure_picture(pl.cell_types(in_first, ["uncertainty", "unexplained"], slice_key=False)),
    }
