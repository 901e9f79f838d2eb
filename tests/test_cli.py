"""The command line, as a user meets it."""

import errno
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import anndata as ad
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import spotweave as sw
from spotweave.cli import _status, main
from spotweave.messages import _progress

SAMPLE = sw.datasets.simulate(200, n_genes=40, n_domains=3, depth=300)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A busy machine must not add status lines.
    monkeypatch.setattr(_progress, "_PATIENCE", 3600)


def spotweave(command):
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 0, result.output
    return result


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refusal(command):
    before = files()
    result = CliRunner().invoke(main, command)
    assert result.exit_code != 0
    assert files() == before
    (line,) = (line for line in result.stderr.splitlines() if not line.startswith("Note: "))
    return line


def domains(folder="out"):
    return pd.read_csv(f"{folder}/domains.csv", dtype={"spot": str, "slice": str, "domain": str})


def run(adata, options=""):
    adata.copy().write_h5ad("in.h5ad")
    notes = spotweave(f"run in.h5ad -k 3 --out out --no-report {options}").stderr
    return domains(), notes


@pytest.fixture(scope="module")
def expected():
    adata = SAMPLE.copy()
    sw.tl.domains(adata, 3)
    return list(adata.obs["domain"])


def test_help_loads_no_scientific_library():
    code = "import sys, spotweave.cli as c; c.main(['run', '--help'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "--n-domains" in words
    assert not {"numpy", "pandas", "anndata", "torch"} & set(words)


def test_run_then_predict_then_report(expected):
    SAMPLE.copy().write_h5ad("in.h5ad")
    assert "3 domains in 400 spots of 2 slices" in spotweave("run in.h5ad --n-domains 3 --out out").stdout
    assert sorted(path.name for path in Path("out").iterdir()) == ["domains.csv", "model", "report.html", "result.h5ad"]
    table, result = domains(), ad.read_h5ad("out/result.h5ad")
    assert list(table) == ["spot", "slice", "domain", "confidence"]
    assert list(table["domain"]) == list(result.obs["domain"]) == expected
    np.testing.assert_allclose(table["confidence"], result.obs["domain_confidence"], atol=1e-4)
    assert (result.X != SAMPLE.X).nnz == 0

    new = SAMPLE[200:, ::-1][:, 2:].copy()
    del new.obs["slice"]
    new.write_h5ad("new.h5ad")
    spotweave("predict out new.h5ad --out predicted --no-report")
    assert (domains("predicted")["domain"] == expected[200:]).mean() > 0.8
    assert set(domains("predicted")["slice"]) == {"new"}
    new[:, :3].copy().write_h5ad("few.h5ad")
    assert "genes" in refusal("predict out/model few.h5ad --out few")

    spotweave("report predicted --title Cortex")
    assert "<h1>Cortex</h1>" in Path("report.html").read_text(encoding="utf-8")
    assert "--overwrite" in refusal("report predicted")
    assert "also an input" in refusal("report out --out out/result.h5ad --overwrite")


def test_run_prints_the_verdicts_and_keeps_them():
    SAMPLE.copy().write_h5ad("in.h5ad")
    lines = spotweave("run in.h5ad -k 3 --out out --no-report").stdout.splitlines()
    assert lines[1] == "All 3 domains are supported by the data."
    assert list(ad.read_h5ad("out/result.h5ad").uns["domain_diagnosis"]["summary"]) == lines[1:]


def test_noise_gives_one_domain():
    noise = SAMPLE.copy()
    noise.obsm["spatial"] = np.random.default_rng(0).random((400, 2))
    noise.write_h5ad("in.h5ad")
    result = spotweave("run in.h5ad -k auto --slice-key slice --out out")
    assert result.stdout.startswith("1 domain in 400 spots of 2 slices.")
    assert "The data hold no spatial structure" in result.stdout
    assert "The data hold no spatial structure" in Path("out/report.html").read_text(encoding="utf-8")
    assert not result.stderr
    assert "1 domain in" in spotweave("predict out in.h5ad --out new").stdout


def test_the_other_levels_are_columns_of_the_table():
    rng = np.random.default_rng(0)
    xy = np.indices((40, 40)).reshape(2, -1).T
    bands = xy[:, 0] // 10
    effects = np.repeat(rng.normal(0, 1, (2, 60)), 2, axis=0) + rng.normal(0, 0.1, (4, 60))
    counts = rng.poisson(5 * np.exp(effects[bands])).astype(np.float32)
    ad.AnnData(counts, obsm={"spatial": xy}).write_h5ad("in.h5ad")
    spotweave("run in.h5ad -k auto --out out --no-report")
    table = domains()
    assert list(table)[4:] == ["domain_k2"]
    assert sw.metrics.ari(bands, table["domain"]) > 0.9
    assert sw.metrics.ari(bands // 2, table["domain_k2"]) > 0.95
    spotweave("run in.h5ad -k 2 --out out --no-report --overwrite")


def test_a_failed_diagnosis_loses_no_result(monkeypatch, expected):
    monkeypatch.setattr(sw.tl.Diagnosis, "make", lambda *_, **__: 1 / 0)
    table, notes = run(SAMPLE)
    assert list(table["domain"]) == expected
    assert "could not be diagnosed (division by zero)" in notes


def test_outputs_are_checked_before_the_work_and_replaced_only_on_request(monkeypatch):
    first, _ = run(SAMPLE)
    with monkeypatch.context() as patch:
        patch.setattr(sw, "read", None)
        assert "out/domains.csv exists" in refusal("run in.h5ad -k 2 --out out")
        assert "Cannot write" in refusal("run in.h5ad -k 2 --out in.h5ad/out")
    refusal("run in.h5ad -k 2 --out out --overwrite --layer missing")
    pd.testing.assert_frame_equal(domains(), first)
    spotweave("run in.h5ad -k 2 --out out --overwrite --no-report")
    assert domains()["domain"].nunique() == 2


def test_overwriting_leaves_the_users_files(expected):
    mine = [Path("model/weights.pt"), Path("model/runs/log.txt"), Path("report.html")]
    Path("model/runs").mkdir(parents=True)
    for path in mine:
        path.write_text("mine")
    SAMPLE.copy().write_h5ad("model/adata.h5ad")
    spotweave("run model/adata.h5ad -k 2 --out . --no-report")
    spotweave("run model/adata.h5ad -k 3 --out . --no-report --overwrite")
    saved = Path("model/model.h5").read_bytes()
    spotweave("predict . model/adata.h5ad --out . --no-report --overwrite")
    assert list(domains(".")["domain"]) == expected
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert Path("model/model.h5").read_bytes() == saved
    assert "also an input" in refusal("run result.h5ad -k 3 --out . --no-report --overwrite")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *[("run in.h5ad -k 3 -o .", name) for name in ("domains.csv", "result.h5ad", "report.html", "model/model.h5")],
        ("run in.h5ad -k 3 -o .", "model"),
        ("run in.h5ad -k 3 -o .", "domains.csv/notes.txt"),
        ("predict . in.h5ad -o .", "domains.csv"),
        ("compare in.h5ad -k 3 -o .", "comparison.csv"),
        ("compare in.h5ad -k 3 -o .", "comparison.png"),
        ("report in.h5ad", "report.html"),
        ("report . -o matrix.mtx", "matrix.mtx"),
        ("demo", "spotweave-demo.png"),
    ],
)
def test_a_file_that_only_has_our_name_is_refused_before_the_work(command, name):
    Path("in.h5ad").touch()
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")
    assert "Move it" in refusal(f"{command} --overwrite")


def test_results_that_the_user_has_edited_are_theirs():
    table, _ = run(SAMPLE)
    written = Path("out/domains.csv").read_bytes()
    for edited in (table.assign(name="cortex"), table.replace({"domain": {"0": "tumour"}}), table[1:]):
        edited.to_csv("out/domains.csv", index=False)
        assert "domains.csv exists and is not as" in refusal("run in.h5ad -k 2 --out out --overwrite")
    Path("out/domains.csv").write_bytes(written)
    Path("out/result.h5ad").rename("moved.h5ad")
    assert "cannot be checked" in refusal("run in.h5ad -k 2 --out out --overwrite")
    Path("moved.h5ad").rename("out/result.h5ad")
    run(SAMPLE, "--overwrite")
    Path("out/domains.csv").unlink()
    ad.read_h5ad("out/result.h5ad").write_h5ad("out/result.h5ad")
    assert "result.h5ad exists and is not as" in refusal("run in.h5ad -k 2 --out out --overwrite")


def test_a_linked_model_folder_is_not_written_through():
    run(SAMPLE)
    Path("other").mkdir()
    Path("other/model").symlink_to("../out/model")
    assert "link" in refusal("run in.h5ad -k 2 --out other --overwrite")


def test_results_of_the_first_release_are_replaced_and_a_stale_report_is_removed(expected):
    released = Path(__file__).parent / "released" / "format_1"
    shutil.copytree(released / "spectral", "out/model")
    shutil.copy(released / "result.h5ad", "out")
    Path("out/domains.csv").write_text("spot,slice,domain,confidence\n0,slice_0,1,0.9\n")
    spotweave("report out --out out/report.html")
    assert list(run(SAMPLE, "--overwrite")[0]["domain"]) == expected
    assert sorted(path.name for path in Path("out").iterdir()) == ["domains.csv", "model", "result.h5ad"]


@pytest.mark.parametrize("writer", ["pandas.DataFrame.to_csv", "anndata.io.write_elem", "pathlib.Path.write_text"])
def test_a_full_disk_gets_one_line(monkeypatch, writer):
    def fail(*_args, **_kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    run(SAMPLE)
    monkeypatch.setattr(writer, fail)
    line = refusal("run in.h5ad -k 2 --out out --overwrite")
    assert line.startswith("Error: Cannot write to out: No space left on device.")


@pytest.mark.parametrize("lazy", ["", "--lazy"])
def test_a_file_with_bare_names_in_raw_as_seuratdisk_writes_them(expected, lazy):
    adata = SAMPLE.copy()
    adata.raw = adata
    adata.write_h5ad("in.h5ad")
    with h5py.File("in.h5ad", "r+") as file:
        del file["raw/var"]
        file["raw/var/_index"] = SAMPLE.var_names.to_numpy(object)
        for group in (file, file["raw"]):
            group.attrs.clear()
    spotweave(f"run in.h5ad -k 3 --out out --no-report {lazy}")
    result = ad.read_h5ad("out/result.h5ad")
    assert list(result.obs["domain"]) == expected
    assert (result.raw.X != SAMPLE.X).nnz == 0
    assert list(SAMPLE.var_names) in [list(result.raw.var_names), *result.raw.var.to_numpy().T.tolist()]


def test_a_zarr_store_with_nullable_text(expected):
    adata = edited(columns={"note": pd.array(["a", None] * 200, "string")})
    adata.var_names = adata.var_names.astype("string")
    with ad.settings.override(allow_write_nullable_strings=True):
        adata.write_zarr("in.zarr", convert_strings_to_categoricals=False)
    spotweave("run in.zarr -k 3 --out out --no-report")
    result = ad.read_h5ad("out/result.h5ad")
    assert list(result.obs["domain"]) == expected
    assert list(result.obs["note"].isna()[:2]) == [False, True]
    assert list(result.var_names) == list(SAMPLE.var_names)


def test_data_that_cannot_be_stored_are_refused_before_training(monkeypatch):
    Path("in.h5ad").touch()
    monkeypatch.setattr(sw, "read", lambda *_args, **_kwargs: edited(uns={"tool": object()}))
    monkeypatch.setattr(sw.tl, "domains", None)
    assert "uns['tool']" in refusal("run in.h5ad -k 3 --out out")


def test_a_step_is_named_on_a_terminal_or_when_it_is_slow(monkeypatch):
    lines = []
    shown = threading.Event()
    monkeypatch.setattr(
        _progress.tqdm, "write", lambda text, file: (lines.append((text, file is sys.stderr)), shown.set())
    )
    with _status.step("Quick"):
        pass
    monkeypatch.setattr(_progress, "_PATIENCE", 0)
    with _status.step("Slow"):
        shown.wait(60)
    monkeypatch.setattr(_progress, "_PATIENCE", 3600)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with _status.step("Watched"):
        assert lines == [("Slow...", True), ("Watched...", True)]


def test_a_terminated_run_leaves_nothing(monkeypatch):
    Path("in.h5ad").touch()
    monkeypatch.setattr(sw, "read", lambda *_args, **_kwargs: signal.raise_signal(signal.SIGTERM))
    assert CliRunner().invoke(main, "run in.h5ad -k 3 --out out").exit_code == 1
    assert list(Path().iterdir()) == [Path("in.h5ad")]


def test_the_domains_survive_a_report_that_fails(monkeypatch, expected):
    SAMPLE.copy().write_h5ad("in.h5ad")
    monkeypatch.setattr(sw, "report", None)
    assert "report.html could not be made" in spotweave("run in.h5ad -k 3 --out out").stderr
    assert list(domains()["domain"]) == expected


def edited(**parts):
    """The sample with other parts; `spatial` and `slice` go where they belong."""
    obs = SAMPLE.obs.assign(slice=parts.pop("slice", SAMPLE.obs["slice"]), **parts.pop("columns", {}))
    obs.index = parts.pop("spots", obs.index)
    var = pd.DataFrame(index=parts.pop("genes", SAMPLE.var_names))
    obsm = {"spatial": parts.pop("spatial", SAMPLE.obsm["spatial"])}
    return ad.AnnData(parts.pop("X", SAMPLE.X), obs=obs, var=var, obsm=obsm, **parts)


DENSE, XY = SAMPLE.X.toarray(), SAMPLE.obsm["spatial"]
SAME = {
    "dense integers": ({"X": DENSE.astype(int)}, ""),
    "CSC": ({"X": SAMPLE.X.tocsc()}, ""),
    "on disk": ({}, "--lazy --memory-budget 1MB"),
    "a layer": ({"X": -DENSE, "layers": {"counts": SAMPLE.X}}, "--layer counts"),
    "coordinates as text": ({"spatial": pd.DataFrame(XY.astype(str), SAMPLE.obs_names, ["x", "y"])}, ""),
    "other units": ({"spatial": XY * 1000 + 1e7}, ""),
    "repeated names": ({"spots": np.tile(SAMPLE.obs_names[:200], 2), "genes": np.tile(SAMPLE.var_names[:20], 2)}, ""),
    "integer slices": ({"slice": np.repeat([7, 3], 200)}, ""),
    "slashes": ({"slice": pd.Categorical(np.repeat(["a/1", "b/2"], 200), ["a/1", "unused", "b/2"])}, ""),
    "a chosen column": ({"columns": {"sample": np.arange(400) % 3}}, "--slice-key slice"),
    "controls": ({"X": np.hstack([DENSE, DENSE[::-1, :1]]), "genes": [*SAMPLE.var_names, "Blank-1"]}, ""),
}


@pytest.mark.filterwarnings("ignore:.* names are not unique")
@pytest.mark.parametrize(("parts", "options"), SAME.values(), ids=SAME)
def test_other_forms_give_the_same_domains(expected, parts, options):
    assert list(run(edited(**parts), options)[0]["domain"]) == expected


@pytest.mark.parametrize(
    "parts",
    [
        {"X": DENSE * (np.arange(400) % 50 > 0)[:, None] * (np.arange(40) > 3)},
        {"X": (DENSE - DENSE.mean(0)) / DENSE.std(0)},
        {"X": DENSE / np.linspace(0.5, 3, 400)[:, None]},
        {"spatial": XY // 300},
        {"spatial": np.column_stack([XY, np.arange(400) % 2])},
        {"slice": np.repeat(["a", "b", "tiny"], [200, 197, 3])},
    ],
    ids=["empty spots and genes", "scaled", "per volume", "shared positions", "three axes", "a slice of three"],
)
def test_awkward_data_get_exactly_k_domains(parts):
    table, _ = run(edited(**parts))
    assert table["domain"].nunique() == 3
    assert table.notna().all(axis=None)


def test_a_notice_is_given_once_with_its_flag():
    edited(X=np.log1p(1e4 * DENSE / DENSE.sum(1, keepdims=True))).write_h5ad("in.h5ad")
    notes = spotweave("run in.h5ad -k 3 --out out").stderr
    assert len(re.findall("log-normalised.*--expression", notes)) == 1


def test_tables_from_a_spreadsheet_and_several_inputs(expected):
    for name, rows in (("a", slice(200)), ("b", slice(200, None))):
        saved = {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "lineterminator": "\r\n"}
        SAMPLE[rows].to_df().T.to_csv(f"{name}.csv", **saved)
        pd.DataFrame(XY, SAMPLE.obs_names, ["x", "y"])[rows][::-1].to_csv(f"{name}_xy.csv", **saved)
    spotweave("run a.csv b.csv --coordinates a_xy.csv --coordinates b_xy.csv -k 3 --out out --no-report")
    assert list(domains()["domain"]) == expected
    assert list(domains()["slice"].unique()) == ["a", "b"]


def test_no_spreadsheet_finds_a_formula():
    names = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "a;=1", "-3033x2825"]
    table, _ = run(edited(spots=[*names, *SAMPLE.obs_names[7:]], slice=np.repeat(["=cmd|x", "-0.04"], 200)))
    assert list(table["spot"][:8]) == ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "' =1", "a;'=1", "'-3033x2825", "7"]
    assert list(table["slice"].unique()) == ["'=cmd|x", "-0.04"]
    assert list(ad.read_h5ad("out/result.h5ad").obs_names[:7]) == names


def test_options_reach_the_model():
    options = "--one-slice --no-correction --view cell_type --method kmeans --seed 4 --model-option n_components=5"
    run(SAMPLE[:200], f"{options} --key-added niche")
    params = ad.read_h5ad("out/result.h5ad").uns["niche"]["params"]
    assert (params["method"], params["seed"], params["n_components"]) == ("kmeans", 4, 5)
    assert "cell_type" in params["views"]
    assert not params["correct_batches"]


@pytest.mark.parametrize("model", ["sthgcl", "dmgcn"])
def test_a_neural_model_is_saved_for_predict(model):
    table, _ = run(SAMPLE, f"--model {model} --train-option max_epochs=3")
    spotweave("predict out in.h5ad --out again --no-report")
    assert ad.read_h5ad("again/result.h5ad").uns["domain"]["params"]["model"] == model
    pd.testing.assert_frame_equal(domains("again"), table)


def test_a_mudata_keeps_its_protein():
    protein = ad.AnnData(DENSE[:, :4], obs=SAMPLE.obs[[]], var=pd.DataFrame(index=list("abcd")))
    mudata.MuData({"rna": SAMPLE.copy(), "protein": protein}).write("in.h5mu")
    assert "of 2 slices" in spotweave("run in.h5mu -k 3 --out out").stdout
    result = ad.read_h5ad("out/result.h5ad")
    np.testing.assert_array_equal(result.obsm["protein"], protein.X)
    assert "protein" in result.uns["domain"]["params"]["views"]
    assert Path("out/report.html").exists()


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        ({"X": np.where(DENSE.max() == DENSE, np.nan, DENSE)}, "-k 3", "NaN"),
        ({"spatial": np.vstack([XY[1:], [np.nan, 0]])}, "-k 3", "1 spots.*399"),
        ({"slice": pd.Categorical([None, *SAMPLE.obs["slice"][1:]])}, "-k 3", "missing"),
        ({"columns": {"sample": np.arange(400) % 3}}, "-k 3", "--slice-key.*--one-slice"),
        ({"X": type(SAMPLE.X)(SAMPLE.shape)}, "-k 3", "All 400 spots .* are empty"),
        ({}, "-k 401", "401"),
        ({}, "-k seven", "'auto'"),
        ({}, "", "--n-domains"),
        ({}, "-k 3 --layer raw", "no layer 'raw'"),
        ({}, "-k 3 --view protein", "'protein'"),
        ({}, "-k 3 --one-slice --slice-key slice", "not both"),
        ({}, "-k 3 --bin-size 8", "--bin-size applies only"),
        ({}, "-k 3 --model-option colour=red", "colour"),
        ({}, "-k 3 --colour", "No such option"),
        ({}, "-k 3 nowhere.h5ad", "does not exist"),
    ],
)
def test_a_mistake_gets_one_line(parts, options, message):
    edited(**parts).write_h5ad("in.h5ad")
    assert re.search(message, refusal(f"run in.h5ad --out out {options}"))


def test_a_pickled_model_is_refused():
    SAMPLE.copy().write_h5ad("in.h5ad")
    Path("theirs").mkdir()
    Path("theirs/model.pt").touch()
    assert "never opened" in refusal("predict theirs in.h5ad --out out")


def test_compare(expected):
    SAMPLE.copy().write_h5ad("in.h5ad")
    printed = spotweave("compare in.h5ad --methods spectral -k 3 --label-key annotation --seeds 2 --out out").stdout
    scores = pd.read_csv("out/comparison.csv").set_index(["slice", "seed"])["ari"]
    assert scores["slice_0", 0] == pytest.approx(
        sw.metrics.ari(SAMPLE.obs["annotation"][:200], expected[:200]), abs=1e-3
    )
    assert set(scores.index.get_level_values("seed")) == {0, 1}
    assert "spectral" in printed
    assert Path("out/comparison.png").exists()
    spotweave("compare in.h5ad --methods spectral -k 3 --out out --overwrite")
    assert set(pd.read_csv("out/comparison.csv")["seed"]) == {0}
    assert "magic" in refusal("compare in.h5ad --methods magic -k 3 --out other")


def test_demo_replaces_only_its_own_picture():
    Path("mine.png").write_text("mine")
    assert "--overwrite" in refusal("demo --out mine.png")
    for _ in range(2):
        output = spotweave("demo").stdout
        assert float(re.search(r"ARI .*: (\S+)", output)[1]) > 0.7
        assert "All 5 domains are supported by the data." in output
    assert Path("spotweave-demo.png").read_bytes().startswith(b"\x89PNG")


COMPARE = "run in.h5ad -k 2 --out out --sample-key slice --condition-key condition"


@pytest.fixture
def cohort():
    adata = sw.datasets.simulate(150, n_slices=6, n_genes=30, n_domains=2, depth=300, batch_effect=0.1)
    adata.obs["condition"] = adata.obs["condition"].cat.rename_categories({"control": "=1+1"})
    adata.obs["age"] = adata.obs["slice"].cat.codes // 2 * 1.5
    adata.obs["cage"] = adata.obs["condition"]
    adata.write_h5ad("in.h5ad")
    return adata


def test_run_compares_conditions_and_owns_its_tables(cohort):
    assert "Genes that differ" in spotweave(f"{COMPARE} --design '~ age + condition' --reference treated").stdout
    result = ad.read_h5ad("out/result.h5ad")
    keys = {"sample_key": "slice", "condition_key": "condition", "design": "~ age", "reference": "treated"}
    genes = pd.read_csv("out/differential_expression.csv")
    np.testing.assert_allclose(genes["pval"], sw.tl.differential_expression(result, **keys)["pval"], rtol=1e-3)
    shares = pd.read_csv("out/composition.csv")
    np.testing.assert_allclose(shares["pval"], sw.tl.composition(result, **keys).test["pval"], rtol=1e-3)
    assert set(genes["condition"]) == set(shares["condition"]) == {"'=1+1"}
    assert "<h2>Genes between conditions</h2>" in Path("out/report.html").read_text(encoding="utf-8")

    spotweave(f"{COMPARE} --overwrite --no-report")
    with Path("out/differential_expression.csv").open("a") as file:
        file.write("my note\n")
    assert "not as spotweave wrote it" in refusal(f"{COMPARE} --overwrite")
    # Our table describes the earlier domains, and the edited one is the user's.
    spotweave("run in.h5ad -k 2 --out out --overwrite --no-report")
    assert {path.name for path in Path("out").glob("*.csv")} == {"domains.csv", "differential_expression.csv"}


def test_a_design_or_counts_that_cannot_be_tested_stop_a_run_before_the_work(cohort, monkeypatch):
    monkeypatch.setattr(sw.tl, "domains", None)
    assert "Leave 'cage' out of --design" in refusal(f"{COMPARE} --design cage")
    assert "pass --sample-key slice" in refusal("run in.h5ad -k 2 --out out --condition-key condition")
    assert "no column 'mouse'" in refusal("run in.h5ad -k 2 --out out --sample-key mouse")
    assert "need --condition-key" in refusal("run in.h5ad -k 2 --out out --design age")
    cohort.X = cohort.X.toarray() - 0.5
    cohort.write_h5ad("in.h5ad")
    assert "scaled values" in refusal(COMPARE)


def test_domains_are_written_if_their_genes_cannot_be_compared(cohort):
    cohort[:, :8].copy().write_h5ad("in.h5ad")
    assert "The genes could not be compared" in spotweave(f"{COMPARE} --no-report").stderr
    assert {path.name for path in Path("out").glob("*.csv")} == {"domains.csv", "composition.csv"}
