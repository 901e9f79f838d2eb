"""Reading format version 1, by turning its fields into those of version 2.

Version 1 corrected batches in each projection and again before smoothing. Its projections therefore become ones with an
integration of their own. Without that, a new slice that differs much from the training tissue would come to rest
elsewhere, and get other labels than it did.
"""

from dataclasses import asdict

import numpy as np

from spotweave.integrate import Integration, IntegrationSettings, Shifts
from spotweave.partition import GuidanceSettings, RefinementSettings

from ._fields import Fields, pack

# Version 1 stored no constants. These are the ones that it had, whatever later versions make their defaults.
_PROJECTION = {
    "n_components": 30,
    "n_genes": 2000,
    "clip_deviations": 3.0,
    "signal_power": 0.1,
    "signal_errors": 0.0,
    "correct_depth": False,
    "n_batch_axes": 0,
    "sample_entries": 2**23,
    "min_sample_spots": 8_000,
    "max_sample_spots": 60_000,
}
_SMOOTHING = {
    "n_dimensions": 15,
    "n_neighbors": 12,
    "length_softness": 0.5,
    "anisotropy": 18.0,
    "tensor_hops": 50,
    "guide_hops": 2,
    "guide_dimensions": 8,
    "hops_slope": 2.0,
    "hops_intercept": -1.7,
    "least_hops": 0.0,
    "fine_scale": np.inf,
    "fine_hops": 0.0,
    "fine_counts": 0.0,
    "pooled_counts": 50.0,
    "max_sparse_hops": 6.0,
    "wide_share": 0.3,
    "wide_factor": 4.0,
    "counting_share": 0.0,
    "sample_spots": 2**15,
    "block_spots": 2**17,
    "halo_hops": 12,
}
_ENSEMBLE = {
    "start_dimensions": (5, 9, 15),
    "spare_components": (0, 2),
    "n_starts": 3,
    "start_whitening": 0.35,
    "n_start_steps": 15,
    "n_steps": 8,
    "variance_floor": 0.2,
    "smallest_share": 0.05,
    "n_voters": 8,
    "best_vote": 0.4,
    "temperature": 7.0,
}
# Version 1 matched every batch by its mutual nearest neighbours, unless that was close to matching the means.
_INTEGRATION = IntegrationSettings(always_match=True, n_probes=400)
# Version 1 had no refinement. Its saved domains stay as they are, and new ones are found as in any other model.
_REFINEMENT = asdict(RefinementSettings())


def migrate(header: Fields, state: Fields) -> tuple[Fields, Fields]:
    """The header and the fit of version 2, from the header and the state of version 1."""
    options = header["options"] | ({"median_depth": "pooled"} if header["model"] == "STHGCL" else {})
    registry = header["registry"]
    new_header = {
        "model": header["model"],
        "options": options,
        "setup": registry["setup_args"],
        "sizes": {
            name: size
            for field in registry["field_registries"].values()
            for name, size in field["summary_stats"].items()
        },
    }
    smoother = state["smoother"]
    fit = {
        "references": {
            index: old | {"counted": np.ones(len(old["names"]), bool)} for index, old in state["references"].items()
        },
        "encoder": _ENCODERS[header["model"]](state["fitted"], options),
        "views": {index: view | {"projection": _projection(view)} for index, view in state["views"].items()},
        "spatial": {
            "integration": _integration(smoother["anchors"]),
            "smoother": smoother | {"attenuation": None, "settings": _SMOOTHING},
        },
        "division": _division(state["domains"], header["domain_params"]),
        "training": {
            "fingerprint": header["fingerprint"],
            "batches": None,
            "vectors": np.hstack([state["latent"], state["view_features"]]),
            "shifts": smoother["shifts"],
            "spot_shifts": None,
        },
        "settings": {
            "projection": _PROJECTION,
            "integration": pack(_INTEGRATION),
            "smoothing": _SMOOTHING,
            "ensemble": _ENSEMBLE,
            "refinement": _REFINEMENT,
            "guidance": asdict(GuidanceSettings()),
        },
        "history": state["history"],
    }
    return new_header | {"data_file": header.get("data_file")}, fit


def _division(domains: Fields | None, params: Fields) -> Fields | None:
    if domains is None:
        return None
    n_domains = domains["probabilities"].shape[1] if domains["scores"] is None else "auto"
    return {
        "partition": {
            "request": params | {"n_domains": n_domains, "labels_key": None},
            "classifier": domains["classifier"],
            "refinement": None,
            "part_of": None,
            "scores": domains["scores"],
            "guide": None,
        },
        "fingerprint": params["fitted_on"],
        "domains": domains | {"levels": None},
        "names": [str(number) for number in range(domains["probabilities"].shape[1])],
        "colors": None,
    }


def _projection(holder: Fields) -> Fields | None:
    if "projection" not in holder:
        return None
    projection = holder["projection"]
    return projection | {"offsets": None, "integration": _integration(projection["anchors"])}


def _integration(anchors: np.ndarray) -> Fields:
    return pack(Integration(Shifts.centring(anchors.mean(0)), None, anchors, anchors[:0], _INTEGRATION))


def _spectral(fitted: Fields, options: Fields) -> Fields:
    return {"projection": _projection(fitted)}


def _sthgcl(fitted: Fields, options: Fields) -> Fields:
    return {
        "settings": options,
        "plan": fitted["plan"],
        "inputs": {
            "genes": fitted["genes"],
            "projection": _projection(fitted),
            "spread": fitted.get("spread"),
            "depth": fitted.get("depth"),
            "loadings": fitted.get("loadings"),
        },
        # The free vectors of the training spots and the offsets of their batches were not kept.
        "network": fitted["state"],
        "gene_vectors": fitted["gene_vectors"],
        "population": fitted["population"],
        "partners": fitted["references"],
        "rates": fitted["rates"],
        "n_slices": fitted["n_slices"],
    }


def _dmgcn(fitted: Fields, options: Fields) -> Fields:
    scaling = None
    if "means" in fitted:
        scaling = {name: fitted.get(name) for name in ("shares", "deviations", "means")}
    return {
        "settings": options,
        "inputs": {
            "genes": fitted["genes"],
            "projection": _projection(fitted),
            "spread": fitted.get("spread"),
            "scaling": scaling,
            "seed": fitted["seed"],
        },
        "network": fitted["network"],
        "to_counts": fitted.get("to_counts"),
        "attention": fitted["attention"],
    }


_ENCODERS = {"Spectral": _spectral, "STHGCL": _sthgcl, "DMGCN": _dmgcn}
