"""The tissue that is deconvolved."""

from dataclasses import replace

from spotweave.data import Reference, Setup, Table, Tissue
from spotweave.messages import option


def read_tissue(data: Table, setup: Setup, budget: int, trained: Reference | None = None) -> Tissue:
    """Read the RNA and the layout, and refuse anything but counts or their logs. ``trained`` is a model's matrix."""
    if setup.layer is False:
        raise ValueError(f"Deconvolution needs the expression, which {option('layer', False)} leaves out.")
    tissue = Tissue.read(data, replace(setup, views={}), budget, [trained] if trained else [])
    expression = tissue.expression
    if expression.depths is None:
        raise ValueError(
            f"{expression.where} holds {expression.scale} values, and deconvolution needs RNA counts or their logs. "
            f"{expression.remedy or 'Pass those'}."
        )
    if trained:
        expression.check_panels(trained)
    return tissue
