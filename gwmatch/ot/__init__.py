"""Linear optimal transport. Names load on first use."""

from typing import TYPE_CHECKING

from .._lazy import loader

if TYPE_CHECKING:
    from ._call import Transport
    from ._closed import gaussian, sliced, wasserstein_1d
    from ._cooptimal import co_optimal
    from ._cost import Cost
    from ._entropic import sinkhorn, sinkhorn_divergence
    from ._equitable import dudley, equitable
    from ._exact import exact
    from ._features import ArcCosineFeatures, GaussianFeatures, positive_sinkhorn
    from ._lowrank import low_rank, low_rank_divergence
    from ._robust import robust_mixture
    from ._sorting import soft_quantile, soft_rank, soft_sort

__all__ = [
    "ArcCosineFeatures",
    "Cost",
    "GaussianFeatures",
    "Transport",
    "co_optimal",
    "dudley",
    "equitable",
    "exact",
    "gaussian",
    "low_rank",
    "low_rank_divergence",
    "positive_sinkhorn",
    "robust_mixture",
    "sinkhorn",
    "sinkhorn_divergence",
    "sliced",
    "soft_quantile",
    "soft_rank",
    "soft_sort",
    "wasserstein_1d",
]

_NAMES = {
    "_call": "Transport",
    "_closed": "gaussian sliced wasserstein_1d",
    "_cooptimal": "co_optimal",
    "_cost": "Cost",
    "_entropic": "sinkhorn sinkhorn_divergence",
    "_equitable": "dudley equitable",
    "_exact": "exact",
    "_features": "ArcCosineFeatures GaussianFeatures positive_sinkhorn",
    "_lowrank": "low_rank low_rank_divergence",
    "_robust": "robust_mixture",
    "_sorting": "soft_quantile soft_rank soft_sort",
}
__getattr__ = loader(__name__, {x: home for home, names in _NAMES.items() for x in names.split()})


def __dir__() -> list[str]:
    return __all__
