"""The content of each section of the page, as plain values for the template."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from spotweave import metrics, pl, tl
from spotweave.data import Table
from spotweave.messages import option
from spotweave.result import Labels, Result, read_colors, read_column

from ._pictures import Picture, figure_picture

MOST_SLICES = 400
UNSURE = 0.5
SHADES = [to_hex(color) for color in colormaps["viridis"](np.linspace(0, 1, 10))]
_MARKERS_LISTED = 8
_SMALLEST_PATCH = 10
_MOST_SPOTS_FOR_PATCHES = 200_000
_MOST_DOMAINS_PLOTTED = 30
_MOST_SEGMENTS = 20_000
_SPOTS_IN_SCATTER = 4000
_DISTANCES_FOR_MIXING = 10**9


# The values that one part of the template reads by name.
Content = dict[str, object]


class Sections:
    """Describes the domains in ``obs[key]``. The tools write into their input, so each is given a scratch AnnData."""

    def __init__(self, adata: AnnData, key: str) -> None:
        labels = Labels(adata, key)
        if not labels.names:
            raise ValueError(
                f"obs[{key!r}] holds no labels. Run sw.tl.domains first, or name yours with {option('key')}."
            )
        self.labels = labels
        self.adata = adata
        self.key = key
        self.colors = {name: to_hex(color) for name, color in labels.colors().items()}
        self.setup = labels.setup()
        self.slice_key = self.setup.slice_key
        if self.slice_key:
            self.slices = read_column(adata, self.slice_key).remove_unused_categories()
        else:
            self.slices = pd.Categorical.from_codes(np.zeros(adata.n_obs, np.int8), [self._lone_name()])
        self.confidence = Result.read(adata, key).confidence
        if self.confidence is not None and np.isnan(self.confidence).all():
            self.confidence = None

    def domains(self) -> list[Content]:
        """Each domain's name, colour, size, slices and confidence."""
        spots = pd.DataFrame(
            {"slice": self.slices, "confidence": np.nan if self.confidence is None else self.confidence}
        )
        spots["unsure"] = (spots["confidence"] < UNSURE).astype(float).where(spots["confidence"].notna())
        groups = spots.groupby(self.labels.values, observed=True)
        table = groups.agg(
            n_spots=("slice", "size"),
            n_slices=("slice", "nunique"),
            confidence=("confidence", "mean"),
            unsure=("unsure", "mean"),
        )
        table = table.assign(name=self.labels.names, color=list(self.colors.values()))
        return table.assign(share=table["n_spots"] / table["n_spots"].sum()).to_dict("records")

    def patches(self) -> Content | None:
        """Each domain's number of patches that are no specks, and the spots in its largest; None if that is slow."""
        spatial_key = self.setup.spatial_key
        if self.adata.n_obs > _MOST_SPOTS_FOR_PATCHES:
            return None
        obs = pd.DataFrame({"domain": self.labels.values, "slice": self.slices}).rename(index=str)
        scratch = AnnData(obs=obs, obsm={"spatial": np.asarray(self.adata.obsm[spatial_key])})
        try:
            table = tl.patches(scratch, slice_key="slice")
        # Spots on one line, say, have no outlines.
        except ValueError:
            return None
        sizes = table["n_spots"].groupby(table["domain"], observed=False)
        counts = sizes.agg(lambda spots: np.count_nonzero(spots >= _SMALLEST_PATCH))
        return {"counts": counts.to_dict(), "largest": sizes.max().fillna(0).to_dict(), "smallest": _SMALLEST_PATCH}

    def diagnosis(self, table: Table) -> Content:
        """The verdicts on the domains. ``table`` holds all modalities, as it did when they were found."""
        try:
            found = tl.Diagnosis.of(table if self.key in table.obs else self.adata, self.key)
        # The rest of the page does not depend on it.
        except Exception as error:
            reason = error.args[0] if isinstance(error, KeyError) and error.args else error
            return {"summary": [f"The domains could not be judged. {reason}"], "is_sound": False, "rows": []}
        rows = found.table.assign(name=self.labels.names, color=list(self.colors.values()))
        return {
            "summary": found.summary,
            "is_sound": (found.table["verdict"] == "supported").all(),
            "rows": rows.to_dict("records") if found.is_complete else [],
            "n_spots": found.n_spots,
        }

    def certainty(self) -> Content | None:
        """The confidence of all spots together."""
        if self.confidence is None:
            return None
        known = self.confidence[~np.isnan(self.confidence)]
        return {
            "mean": known.mean(dtype=float),
            "unsure": np.mean(known < UNSURE),
            "n_edited": np.count_nonzero(np.isnan(self.confidence) & (self.labels.values.codes >= 0)),
            "limit": UNSURE,
            "shades": SHADES,
        }

    def choice(self) -> Content | None:
        """The score of each number of domains, if the number was chosen from the data."""
        record = self.adata.uns[self.key] if self.labels.params else {}
        if "n_domains_scores" not in record:
            return None
        scores = record["n_domains_scores"]
        picture = figure_picture(pl.n_domains(self.adata, self.key)) if len(scores) > 1 else None
        best = scores["n_domains"].iloc[scores["score"].argmax()]
        has_levels = "level" in scores
        return {
            "picture": picture,
            "best": best,
            "levels": [level for level in record.get("levels", ()) if level != best],
            "levels_key": f"{self.key}_levels" if f"{self.key}_levels" in self.adata.obsm else None,
            "runners_up": [] if has_levels else np.ravel(record.get("runners_up", ())).tolist(),
        }

    def markers(self, measured: AnnData) -> Content:
        """The best markers of each domain among the genes of `measured`, or the reason why there are none."""
        if len(self.labels.names) == 1:
            return {"reason": "A single domain has no others to be compared with."}
        layer = self.labels.params.get("layer") or None
        values = measured.X if layer is None else measured.layers.get(layer)
        if values is None or not measured.n_vars:
            return {"reason": "The data hold no expression that these domains were found from."}
        scratch = AnnData(values, obs=self.adata.obs.copy(), var=measured.var.copy())
        scratch.obs[self.key] = self.labels.values
        settings = {"n_domains": len(self.labels.names), "slice_key": self.slice_key or False, "layer": None}
        scratch.uns[self.key] = {"params": self.labels.params | settings}
        try:
            table = tl.markers(scratch, self.key)
        except (KeyError, ValueError) as error:
            return {"reason": error.args[0]}
        raised = table[table["raised"] & (table["pvals_adj"] < 0.05)].groupby("group", observed=True)
        genes = {name: best.head(_MARKERS_LISTED).to_dict("records") for name, best in raised}
        picture = None
        if genes and len(self.labels.names) <= _MOST_DOMAINS_PLOTTED:
            n_genes = int(np.clip(36 // len(genes), 1, 4))
            shown = {name: [gene["names"] for gene in best[:n_genes]] for name, best in genes.items()}
            picture = figure_picture(pl.markers(scratch, self.key, genes=shown))
        return {
            "genes": genes,
            "picture": picture,
            "n_spots": scratch.uns[f"{self.key}_markers"]["n_spots"],
            "n_labelled": np.count_nonzero(self.labels.values.codes >= 0),
            "untested": set(table.loc[table["pvals"].isna(), "group"]),
        }

    def composition(self, cell_type_key: str | None) -> Content:
        """Bars of the domains in each slice and of the cell types in each domain, and any stored test of conditions."""
        if cell_type_key is None and "cell_type" in self.adata.obs and self.key != "cell_type":
            cell_type_key = "cell_type"
        scratch = AnnData(obs=self.adata.obs.iloc[:, :0].copy())
        scratch.obs[self.key] = self.labels.values
        sample_key = f"{self.key} slice"
        type_key = None
        scratch.obs[sample_key] = self.slices
        if cell_type_key is not None:
            type_key = f"{self.key} type"
            scratch.obs[type_key] = read_column(self.adata, cell_type_key)
        shares = tl.composition(scratch, self.key, sample_key=sample_key, cell_type_key=type_key)
        result: Content = {"slices": _bars(shares.samples[:MOST_SLICES], self.colors)}
        if cell_type_key is not None and shares.cell_types is not None:
            colors = {name: to_hex(color) for name, color in read_colors(self.adata, cell_type_key).items()}
            legend = {name: colors[name] for name in shares.cell_types.mean().nlargest(40).index}
            result |= {"types": _bars(shares.cell_types, colors), "legend": legend, "column": cell_type_key}
        stored = self.labels.stored("composition") or {}
        if "test" in stored:
            result |= {"test": stored["test"].to_dict("records"), "sample_key": stored.get("sample_key")}
            result["design"] = stored.get("design")
        return result

    def mixing(self) -> Content | None:
        """How well the slices mix in the embedding, beside the same spots with their slices shuffled."""
        use_rep = self.labels.params.get("integrated_rep") or self.labels.params.get("use_rep", "")
        if len(self.slices.categories) < 2 or use_rep not in self.adata.obsm:
            return None
        embedding = np.asarray(self.adata.obsm[use_rep])
        n_scored = int(np.clip(_DISTANCES_FOR_MIXING // len(embedding), 500, 5000))
        found = metrics.ilisi(embedding, self.slices, sample_size=n_scored)
        rng = np.random.default_rng(0)
        rows = rng.permutation(len(embedding))[:_SPOTS_IN_SCATTER]
        points = embedding[rows] - embedding[rows].mean(0)
        slices = self.slices.codes[rows]
        # Once the slices are shuffled it no longer matters which spots are neighbours, so a sample will do.
        shuffled = metrics.ilisi(points, rng.permutation(slices))
        if not shuffled > 1.01 or points.shape[1] < 2:
            return None
        legend = {name: to_hex(color) for name, color in read_colors(self.adata, str(self.slice_key)).items()}
        legend = {name: legend[name] for name in self.slices.categories}
        colorings = {"By slice": (legend, slices), "By domain": (self.colors, self.labels.values.codes[rows])}
        picture = _scatter_components(points, colorings)
        score = float(np.clip((found - 1) / (shuffled - 1), 0, 1))
        return {"ilisi": found, "shuffled": shuffled, "score": score, "picture": picture, "legend": legend}

    def _lone_name(self) -> str:
        column = self.adata.obs.get("slice")
        return str(column.iloc[0]) if column is not None and column.nunique(dropna=False) == 1 else "All spots"


def _scatter_components(points: np.ndarray, colorings: dict[str, tuple[dict[str, str], np.ndarray]]) -> Picture:
    """The first two principal components of centred points, in a panel for each title's colours and codes."""
    _, _, components = np.linalg.svd(points, full_matrices=False)
    plane = points @ components[:2].T
    figure = Figure(figsize=(9, 4), layout="constrained")
    for ax, (title, (colors, codes)) in zip(figure.subplots(1, 2), colorings.items(), strict=True):
        palette = np.array([*colors.values(), "lightgrey"])
        ax.scatter(*plane.T, c=palette[codes], s=6, linewidths=0)
        ax.set(title=title, xlabel="component 1", ylabel="component 2", xticks=[], yticks=[])
    return figure_picture(figure.axes)


def _bars(shares: pd.DataFrame, colors: dict[str, str]) -> dict[str, list[tuple[str, str, float]]]:
    """For each row, the name, colour and share of its segments. A large table loses those too thin to see."""
    least = len(shares) / _MOST_SEGMENTS if shares.size > _MOST_SEGMENTS else 0
    return {
        row: [(name, colors[name], share) for name, share in values[values > least].items()]
        for row, values in shares.iterrows()
    }
