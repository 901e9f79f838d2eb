"""The commands."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import spotweave as sw
from spotweave import io

from . import _options as options
from ._cell_types import MODEL_FILE, TABLE_FILE, cell_type_table, predict_cell_types, take_cells, train_cell_types
from ._conditions import check_design, compare_conditions, take_design
from ._files import COMPARISONS, RESULTS, diagnose, outputs, read_inputs, write_results
from ._labels import drawn_files, read_drawing, take_drawing
from ._measure import measure_objects, measured_files
from ._messages import Group
from ._status import step

if TYPE_CHECKING:
    from spotweave.data import Table

_MODELS = click.Choice(["spectral", "sthgcl", "dmgcn"], case_sensitive=False)
_VIEWERS = click.Choice(["qupath", "xenium", "loupe", "spatialdata"], case_sensitive=False)
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(sw.__version__, prog_name="spotweave")
def main() -> None:
    """Find spatial domains in spatial transcriptomics, on one slice or many."""


def _is_default(option: str) -> bool:
    """Whether the user left an option out. A file that they did not name is replaced only if it is ours."""
    return click.get_current_context().get_parameter_source(option) is click.core.ParameterSource.DEFAULT


def _stored_result(path: Path) -> Path:
    """The result in an output folder, or else the store that the path itself is."""
    return path / "result.h5ad" if (path / "result.h5ad").is_file() else path


def _add_histology(data: "Table", views: Collection[str], keywords: dict[str, Any]) -> None:
    """Compute the view "histology" from the images, if it is wanted and the input does not hold it."""
    if "histology" in views and "histology" not in (*data.obsm, *data.obs):
        keys = {key: keywords[key] for key in ("slice_key", "spatial_key") if key in keywords}
        with step("Describing the images"):
            sw.tl.image_features(data, **keys)


@main.command()
@options.n_domains(help="How many domains to find, or 'auto'. With --labels, by default as many as it names.")
@options.labels
@options.out_folder
@options.inputs
@options.expression
@click.option("--batch-key", metavar="COLUMN", help="The column to correct for; by default, the slices.")
@click.option("--no-correction", is_flag=True, help="Do not correct for batches.")
@click.option("--group-key", metavar="COLUMN", help="The column that names the patient of each slice.")
@options.views
@click.option("--views-only", is_flag=True, help="Use the views without the expression.")
@click.option("--model", type=_MODELS, default="spectral", show_default=True, help="What embeds the spots.")
@click.option("--method", type=click.Choice(["search", "kmeans", "mclust", "leiden"]), help="What divides them.")
@click.option("--smoothing", type=click.FloatRange(0), help="Below 1 for finer domains, above 1 for coarser.")
@options.keywords("--model-option", "model_kwargs", "A keyword of the model, such as preset=paper. Repeatable.")
@options.keywords("--train-option", "train_kwargs", "A keyword of training, such as max_epochs=200. Repeatable.")
@click.option("--memory-budget", metavar="SIZE", help="Working memory for a chunk of the counts, such as 2GB.")
@options.conditions
@options.reference
@options.n_jobs
@options.key_added
@options.seed
@options.with_report
def run(inputs: tuple[Path, ...], out: Path, overwrite: bool, no_report: bool, **given: Any) -> None:
    """Find domains in one or more slices.

    Each INPUT is a folder from Space Ranger, Xenium, MERSCOPE or CosMx; an h5ad, h5mu or Zarr store; a Stereo-seq GEM
    file; or a table of counts. Writes domains.csv, result.h5ad, report.html and model/, and says whether the data
    support the domains. With --condition-key, also writes differential_expression.csv and composition.csv.

    With --labels, regions drawn in the report, QuPath, Xenium Explorer or Loupe guide the domains and name them.
    With a single-cell --reference, each spot's cell types inform the domains, and are written to cell_types.csv.
    """
    cells = take_cells(given)
    drawing = take_drawing(given)
    design = take_design(given)
    is_comparing = "condition_key" in design
    names = [*RESULTS, "model/model.h5", *(COMPARISONS if is_comparing else [])]
    sources = [*inputs, *drawn_files(drawing)]
    if cells:
        names += [TABLE_FILE, f"model/{MODEL_FILE}"]
        sources.append(cells["path"])
    with outputs(out, names, sources, overwrite, report=not no_report) as folder:
        data, keywords = read_inputs(inputs, given)
        io.check_storable(io.as_anndata(data))
        keywords |= read_drawing(data, drawing, keywords)
        check_design(data, design, keywords)
        _add_histology(data, keywords.get("views", ()), keywords)
        if cells:
            keywords["reference"] = train_cell_types(data, cells, keywords, folder / "model")
        with step(f"Finding domains in {data.n_obs:,} spots"):
            model = sw.tl.domains(data, keywords.pop("n_domains", None), **keywords)
            model.save(folder / "model")
        key = keywords["key_added"]
        tests, findings = compare_conditions(data, key, design, keywords) if is_comparing else ({}, [])
        tests |= cell_type_table(data) if cells else {}
        name = io.slice_names(inputs)[0]
        size, verdicts = write_results(
            data, key, name, folder, report=not no_report, sample_key=design.get("sample_key"), tests=tests
        )
    click.echo("\n".join([f"{size} The results are in {out}.", *verdicts, *findings]))


@main.command()
@click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
@options.out_folder
@options.inputs
@options.expression
@options.n_jobs
@options.key_added
@options.with_report
def predict(model: Path, inputs: tuple[Path, ...], out: Path, overwrite: bool, no_report: bool, **given: Any) -> None:
    """Label new slices with the domains of a saved model.

    MODEL is the output folder of 'spotweave run', or the model/ in it. INPUT is as for 'run'. Writes domains.csv,
    result.h5ad and report.html, and cell_types.csv if the run had a single-cell reference.
    """
    model_folder = model / "model" if (model / "model").is_dir() else model
    has_cell_types = (model_folder / MODEL_FILE).is_file()
    names = [*RESULTS, *([TABLE_FILE] if has_cell_types else [])]
    with outputs(out, names, inputs, overwrite, report=not no_report) as folder:
        with step("Opening the model"):
            fitted = sw.model.load(model_folder, adata=False, n_jobs=given.pop("n_jobs"))
        data, keywords = read_inputs(inputs, given)
        io.check_storable(io.as_anndata(data))
        _add_histology(data, fitted.setup.views, keywords)
        if has_cell_types:
            predict_cell_types(data, keywords, model_folder)
        with step(f"Labelling {data.n_obs:,} spots"):
            fitted.annotate(data, **keywords)
        name = io.slice_names(inputs)[0]
        tables = cell_type_table(data) if has_cell_types else {}
        size, verdicts = write_results(data, keywords["key_added"], name, folder, report=not no_report, tests=tables)
    click.echo("\n".join([f"{size} The results are in {out}.", *verdicts]))


@main.command()
@click.option(
    "--methods",
    metavar="A,B,...",
    default="spectral,leiden",
    show_default=True,
    help="Any of spectral, sthgcl, dmgcn, leiden, harmony, stagate and staligner, or columns of labels.",
)
@options.n_domains(help="How many domains to find; by default, as many as the annotation has.")
@click.option("--label-key", metavar="COLUMN", help="The annotation to score against.")
@click.option("--seeds", metavar="N", type=click.IntRange(1), default=1, show_default=True, help="Runs of each method.")
@options.out_folder
@options.inputs
def compare(inputs: tuple[Path, ...], out: Path, overwrite: bool, methods: str, seeds: int, **given: Any) -> None:
    """Score several methods on the same slices.

    INPUT is as for 'run'. Prints each method's scores on all spots, averaged over the seeds, and
    writes comparison.csv and comparison.png.
    """
    with outputs(out, ["comparison.csv", "comparison.png"], inputs, overwrite) as folder:
        data, keywords = read_inputs(inputs, given)
        names = [name.strip() for name in methods.split(",")]
        with step(f"Comparing methods on {data.n_obs:,} spots"):
            scores = sw.comparison.compare(data, names, seeds=seeds, **keywords)
        if (scores["error"] != "").all():
            raise ValueError(f"Every method failed. {scores['error'].iloc[0]}")
        io.write_csv(scores, folder / "comparison.csv")
        with step("Drawing the maps"):
            sw.pl.comparison(data, scores, save=folder / "comparison.png")
    whole = scores[scores["pooled"]] if scores["pooled"].any() else scores
    means = whole.groupby("method", sort=False)[["ari", "nmi", "silhouette", "pas", "ilisi", "seconds"]].mean()
    shown = means.dropna(axis=1, how="all").reset_index()
    click.echo(shown.to_string(index=False, float_format="{:.3f}".format))
    click.echo(f"The results are in {out}.")


@main.command()
@click.argument("result", type=options.EXISTING)
@click.option("--out", "-o", type=_FILE, default="report.html", show_default=True, help="The page to write.")
@options.overwrite
@options.key
@click.option("--title", help="The heading of the page.")
@click.option("--cell-type-key", metavar="COLUMN", help="Cell types, to show what each domain is made of.")
@options.table_key
@options.lazy
def report(result: Path, out: Path, overwrite: bool, lazy: bool, **keywords: Any) -> None:
    """Write one self-contained HTML page about domains.

    RESULT is the output folder of 'spotweave run', or any h5ad, h5mu or Zarr store that holds domains.
    """
    source = _stored_result(result)
    with io.staged(
        out.parent, [out.name], overwrite=overwrite, only_ours=_is_default("out"), sources=[source]
    ) as folder:
        with step("Reading the data"):
            data = sw.read(source, lazy=lazy)
        with step("Making the report"):
            sw.report(data, folder / out.name, **keywords)
    click.echo(f"The report is {out}.")


@main.command()
@click.argument("result", type=options.EXISTING)
@click.option("--to", required=True, type=_VIEWERS, help="The program that is to open the files.")
@options.out_folder
@options.key
@click.option("--min-size", metavar="N", type=click.IntRange(1), help="Merge outlines of under N spots into others.")
@options.pixel_size
@click.option("--slice-key", metavar="COLUMN", help="The column of slices, if not that of the run.")
@options.table_key
@options.lazy
def export(result: Path, out: Path, lazy: bool, **given: Any) -> None:
    """Write domains for QuPath, Xenium Explorer, Loupe or SpatialData.

    RESULT is as for 'report'. Writes a file for each slice, which 'run --labels' also reads.
    """
    with step("Reading the data"):
        data = sw.read(_stored_result(result), lazy=lazy)
    with step("Writing the files"):
        paths = sw.export(data, out, **{name: value for name, value in given.items() if value is not None})
    click.echo(f"The file is {paths[0]}." if len(paths) == 1 else f"The {len(paths)} files are in {out}.")


@main.command()
@click.argument("result", type=options.EXISTING)
@options.out_folder
@options.key
@click.option("--min-size", metavar="N", type=click.IntRange(1), help="Take pieces of under N spots for specks.")
@click.option("--border", "borders", metavar="DOMAIN", multiple=True, help="Measure distances to it. Repeatable.")
@click.option("--gradient", is_flag=True, help="Measure a depth through the layers, and the genes that follow it.")
@click.option("--through", "order", metavar="DOMAIN", multiple=True, help="Each layer of that depth, in their order.")
@click.option("--slice-key", metavar="COLUMN", help="The column of slices, if not that of the run.")
@options.table_key
@options.lazy
def measure(
    result: Path, out: Path, overwrite: bool, key: str, borders: tuple[str, ...], order: tuple[str, ...], **given: Any
) -> None:
    """Measure the patches of the domains, distances to their borders and a depth through layers.

    RESULT is as for 'report'. Writes patches.csv and spots.csv, and with a depth also gradient_genes.csv.
    """
    gradient = given.pop("gradient") or bool(order)
    with io.exporting(out, measured_files(gradient), overwrite=overwrite) as folder:
        with step("Reading the data"):
            data = io.located_table(sw.read(_stored_result(result), lazy=given.pop("lazy")), given.pop("table_key"))
        keywords = {name: value for name, value in given.items() if value is not None}
        tables = measure_objects(data, key, borders, gradient, order, keywords)
        for name, table in tables.items():
            io.write_csv(table, folder / name, digits=7)
    click.echo(f"{len(tables['patches.csv']):,} patches. The tables are in {out}.")


@main.command()
@click.option("--out", "-o", type=_FILE, default="spotweave-demo.png", show_default=True, help="The picture to write.")
@options.overwrite
@options.seed
def demo(out: Path, overwrite: bool, seed: int) -> None:
    """Find domains in simulated slices, score them and draw them."""
    if out.suffix.lower() != ".png":
        raise click.BadParameter("The picture's name must end in .png.", param_hint="--out")
    # An earlier demo's picture holds nothing that a user could lose.
    overwrite = overwrite or io.is_demo_picture(out)
    with io.staged(out.parent, [out.name], overwrite=overwrite, only_ours=_is_default("out")) as folder:
        from ._demo import draw_demo

        adata = sw.datasets.simulate(n_slices=3, seed=seed)
        n_slices = adata.obs["slice"].nunique()
        n_domains = adata.obs["annotation"].nunique()
        click.echo(f"Finding {n_domains} domains in {n_slices} simulated slices ({adata.n_obs:,} spots)...")
        sw.tl.domains(adata, n_domains, slice_key="slice", seed=seed)
        score = sw.metrics.ari(adata.obs["annotation"], adata.obs["domain"])
        verdicts = diagnose(adata, "domain")
        draw_demo(adata, score, folder / out.name)
    click.echo("\n".join([f"ARI against the true domains: {score:.3f}", *verdicts]))
    click.echo(f"The picture is {out}.")
