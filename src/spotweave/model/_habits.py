"""Habits from scvi-tools that do not carry over, and what to do in their place."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")

_NOT_RANDOM = "The result is an expected value and is not sampled, so leave it out."
_NO_VALIDATION = "All spots are used for training. STHGCL and DMGCN stop on the training loss; see tolerance=."
_NO_EPOCHS = "Spectral has a closed form and runs on the CPU, so leave it out."
_KEYWORDS = {
    **dict.fromkeys(["give_mean", "mc_samples", "n_samples", "n_samples_overall", "return_mean"], _NOT_RANDOM),
    "return_dist": _NOT_RANDOM,
    **dict.fromkeys(["train_size", "validation_size", "shuffle_set_split", "check_val_every_n_epoch"], _NO_VALIDATION),
    **dict.fromkeys(["early_stopping_patience", "early_stopping_monitor", "early_stopping_min_delta"], _NO_VALIDATION),
    **dict.fromkeys(["max_epochs", "lr", "early_stopping", "devices"], _NO_EPOCHS),
    "accelerator": "Only train() of STHGCL and DMGCN takes it. Everything else runs on the CPU.",
    "device": "A trained model runs on the CPU, so leave it out.",
    "use_gpu": "STHGCL and DMGCN take train(accelerator='gpu').",
    "plan_kwargs": "STHGCL and DMGCN take the step size as train(lr=).",
    "enable_progress_bar": "Pass progress_bar=.",
    "batch_size": "The model's memory_budget= sets how many spots are worked on at a time.",
    "n_latent": "Spectral takes n_components=.",
    "transform_batch": "Denoised values keep the batch of their spot. Compare batches with sw.tl.markers or by sample.",
    "labels_key": "Labels are not used for training. To use cell types as an input, pass their column in views=.",
    "categorical_covariate_keys": "Join the columns into one, and pass that as batch_key=.",
    "continuous_covariate_keys": "Only a column of labels can be corrected for, with batch_key=.",
    "size_factor_key": "Library sizes are taken from the counts, so leave it out.",
    "protein_expression_obsm_key": "Pass that key of obsm in views=.",
    "modalities": "Name the expression with modality=, and the other modalities with views=.",
}


def explains_habits(function: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    """Answer a keyword of scvi-tools that a method lacks with what to use instead."""
    accepted = inspect.signature(function).parameters

    @wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        for name in kwargs:
            if name in _KEYWORDS and name not in accepted:
                raise TypeError(f"{function.__name__}() does not take scvi-tools' {name}=. {_KEYWORDS[name]}")
        return function(*args, **kwargs)

    return checked


def unavailable(advice: str) -> Any:
    """A method of scvi-tools' models that ours lack. Calling it raises an error with this advice."""

    def refuse(cls: type, *args: object, **kwargs: object) -> NoReturn:
        """:meta private:"""  # noqa: D400 (this keeps the method out of the manual)
        raise NotImplementedError(f"This scvi-tools method does not apply to {cls.__name__}. {advice}")

    return classmethod(refuse)


class ScviHabits:
    """The methods that users of scvi-tools reach for."""

    load_query_data = prepare_query_anndata = transfer_fields = unavailable(
        "To label new slices, open the model with sw.model.load(folder) and call predict(new) or annotate(new)."
    )
    differential_expression = unavailable(
        "For the genes that differ between conditions, call sw.tl.differential_expression(adata, sample_key=, "
        "condition_key=). For the genes of each domain, call sw.tl.markers(adata)."
    )
    differential_abundance = unavailable("To compare conditions, call sw.tl.composition(adata, condition_key=).")
    get_elbo = get_marginal_ll = get_reconstruction_error = unavailable("The training curves are in model.history.")
    posterior_predictive_sample = get_likelihood_parameters = unavailable("Call get_normalized_expression().")
    get_latent_library_size = unavailable("Library sizes are the totals of the counts.")
    to_device = unavailable("A trained model runs on the CPU. STHGCL and DMGCN take train(accelerator='gpu').")
    minify_adata = convert_legacy_save = unavailable("save() writes a model that needs no data to predict().")
    view_setup_args = load_registry = view_registry = unavailable("Call load(), and then view_anndata_setup().")
    get_anndata_manager = get_from_registry = data_registry = get_var_names = unavailable(
        "The data are in model.adata, and their keys in model.setup."
    )
    deregister_manager = update_setup_method_args = setup_annbatch = unavailable("Call setup_anndata() again.")
