"""Whether the confidence and predict can be trusted, on the annotated cases."""

import numpy as np
import pandas as pd
from common import Case, errors, parser, read_case, read_cases, score

import spotweave as sw


def check_case(case: Case, model: str) -> dict[str, object]:
    """The error rates of the surer and the less sure half of the spots."""
    sw.tl.domains(case.adata, case.k, model=model, slice_key="slice")
    known = case.truth.notna().to_numpy()
    obs = case.adata.obs[known].reset_index(drop=True)
    wrong = errors(case.truth[known].reset_index(drop=True), obs["domain"])
    less, more = np.array_split(wrong[np.argsort(obs["domain_confidence"].to_numpy(), kind="stable")], 2)
    return {
        "case": case.name,
        "error_surer": more.mean(),
        "error_other": less.mean(),
        "confidence": obs["domain_confidence"].mean(),
        "accuracy": 1 - wrong.mean(),
    }


def leave_out(case: Case, model: str) -> list[dict[str, object]]:
    """Each slice's ARI when it is among the training slices, and when it is only predicted."""
    slices, rows = case.adata.obs["slice"], []
    joint = sw.tl.domains(case.adata.copy(), case.k, model=model, slice_key="slice").predict()
    for name in slices.cat.categories:
        out = (slices == name).to_numpy()
        fitted = sw.tl.domains(case.adata[~out].copy(), case.k, model=model, slice_key="slice")
        predicted = fitted.predict(case.adata[out].copy())
        scores = {"trained": score(case.truth[out], joint[out]), "left_out": score(case.truth[out], predicted)}
        rows.append({"case": case.name, "slice": name} | scores)
    return rows


def private_domain(model: str, kind: str, seed: int) -> dict[str, object]:
    """How much of a domain that only treated slices hold is found, and how much of the controls it takes."""
    adata = sw.datasets.simulate(2500, n_slices=4, kind=kind, private_domain=True, seed=seed)
    sw.tl.domains(adata, 5, model=model, slice_key="slice")
    labels, inside = adata.obs["domain"], adata.obs["annotation"] == "region_4"
    found = labels == labels[inside].mode()[0]
    return {
        "kind": kind,
        "found": found[inside].mean(),
        "in_controls": found[adata.obs["condition"] == "control"].mean(),
    }


def main() -> None:
    """Print a table for each question."""
    arguments = parser(__doc__)
    arguments.add_argument("--model", default="spectral")
    args = arguments.parse_args()

    cases = pd.DataFrame([check_case(case, args.model) for case in read_cases(args.data)])
    print(cases.round(3).to_string(index=False))
    print(cases.iloc[:, 1:].mean().round(3).to_string())
    print(
        f"surer half has at most half the errors in {(cases['error_surer'] <= cases['error_other'] / 2).sum()} cases\n"
    )

    joint = [case for case in read_cases(args.data) if case.joint] + [read_case(args.data, "dlpfc_pair.h5ad")]
    slices = pd.DataFrame([row for case in joint for row in leave_out(case, args.model)])
    slices["loss"] = slices["trained"] - slices["left_out"]
    print(slices.round(3).to_string(index=False))
    print(f"mean loss {slices['loss'].mean():.3f}; within 0.05 for {(slices['loss'] <= 0.05).sum()} of {len(slices)}\n")

    private = pd.DataFrame([private_domain(args.model, kind, seed) for kind in ("spots", "cells") for seed in range(3)])
    print(private.round(4).to_string(index=False))


if __name__ == "__main__":
    main()
