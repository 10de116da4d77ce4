"""The random functions of torch, NumPy, the standard library and the packages built on them."""

import builtins
from enum import Enum
from typing import NamedTuple

from detlint.analysis.syntax.nodes import name_set


class Library(Enum):
    """The three global generators, by the name that users know."""

    TORCH = "torch"
    NUMPY = "NumPy"
    STDLIB = "`random`"


class DropoutRate(NamedTuple):
    """Where a layer's constructor takes its rate of dropout."""

    keyword: str
    position: int
    is_on_by_default: bool = True


TORCH_LIKE_DRAWS = name_set("rand_like randint_like randn_like", "torch.")
TORCH_FACTORY_DRAWS = name_set("rand randint randn randperm", "torch.")
TORCH_INIT_DRAWS = name_set(
    """kaiming_normal_ kaiming_uniform_ normal_ orthogonal_ sparse_ trunc_normal_ uniform_
    xavier_normal_ xavier_uniform_""",
    "torch.nn.init.",
)
TORCH_DRAWS = (
    TORCH_LIKE_DRAWS
    | TORCH_FACTORY_DRAWS
    | TORCH_INIT_DRAWS
    | name_set("bernoulli binomial multinomial normal poisson", "torch.")
)
TORCH_IN_PLACE_DRAWS = name_set(
    "bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_"
)
TORCH_METHOD_DRAWS = name_set("bernoulli multinomial")
PERMUTATIONS = name_set("permutation randperm shuffle")  # in any of the three libraries

# These take no generator, so they always draw from the global one.
DROPOUT_FUNCTIONS = name_set("dropout dropout1d dropout2d dropout3d", "torch.nn.functional.")
DROPOUT_MODULES = name_set("AlphaDropout Dropout Dropout1d Dropout2d Dropout3d", "torch.nn.")
DROPOUT_RATES = {
    **dict.fromkeys(DROPOUT_MODULES, DropoutRate("p", 0)),
    "torch.nn.MultiheadAttention": DropoutRate("dropout", 2, is_on_by_default=False),
    "torch.nn.TransformerDecoderLayer": DropoutRate("dropout", 3),
    "torch.nn.TransformerEncoderLayer": DropoutRate("dropout", 3),
}
TORCH_INTERNAL_DRAWS = name_set("nn.functional.gumbel_softmax pca_lowrank svd_lowrank", "torch.")
DISTRIBUTION_DRAWS = name_set("rsample sample sample_n")
_RANDOM_TRANSFORMS = """AugMix AutoAugment ColorJitter ElasticTransform RandAugment
    RandomAdjustSharpness RandomAffine RandomApply RandomAutocontrast RandomCrop RandomEqualize
    RandomErasing RandomGrayscale RandomHorizontalFlip RandomInvert RandomPerspective
    RandomPosterize RandomResizedCrop RandomRotation RandomSolarize RandomVerticalFlip
    TrivialAugmentWide"""
RANDOM_TRANSFORMS = name_set(_RANDOM_TRANSFORMS, "torchvision.transforms.") | name_set(
    f"{_RANDOM_TRANSFORMS} CutMix MixUp RandomChoice RandomOrder", "torchvision.transforms.v2."
)
STDLIB_TRANSFORMS = name_set("RandomChoice RandomOrder", "torchvision.transforms.")
RANDOMLY_INITIALISED = name_set(
    """Bilinear Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d Embedding
    EmbeddingBag GRU GRUCell LSTM LSTMCell Linear MultiheadAttention RNN RNNCell Transformer
    TransformerDecoderLayer TransformerEncoderLayer""",
    "torch.nn.",
)

DATA_LOADER = "torch.utils.data.DataLoader"
# Subclasses that keep its first three parameters, and pass the rest on by keyword.
DATA_LOADERS = frozenset(
    (
        DATA_LOADER,
        "torch_geometric.loader.DataLoader",
        "torchdata.stateful_dataloader.StatefulDataLoader",
    )
)
DATASET_WRAPPERS = name_set("ChainDataset ConcatDataset Subset random_split", "torch.utils.data.")
# The position of `generator` among the arguments.
SHUFFLERS = {
    DATA_LOADER: 12,
    "torch.utils.data.RandomSampler": 3,
    "torch.utils.data.SubsetRandomSampler": 1,
    "torch.utils.data.WeightedRandomSampler": 3,
    "torch.utils.data.random_split": 2,
}

# Methods that `RandomState` and `Generator` share, and those of one alone.
NUMPY_SHARED_METHODS = name_set(
    """beta binomial bytes chisquare choice dirichlet exponential f gamma geometric gumbel
    hypergeometric laplace logistic lognormal logseries multinomial multivariate_normal
    negative_binomial noncentral_chisquare noncentral_f normal pareto permutation poisson power
    random rayleigh shuffle standard_cauchy standard_exponential standard_gamma standard_normal
    standard_t triangular uniform vonmises wald weibull zipf"""
)
NUMPY_LEGACY_METHODS = name_set("rand randint randn random_integers random_sample")
NUMPY_MODERN_METHODS = name_set("integers multivariate_hypergeometric permuted")
NUMPY_METHODS = NUMPY_SHARED_METHODS | NUMPY_LEGACY_METHODS | NUMPY_MODERN_METHODS
NUMPY_DRAWS = frozenset(
    f"numpy.random.{name}"
    for name in NUMPY_SHARED_METHODS | NUMPY_LEGACY_METHODS | {"ranf", "sample"}
)

STDLIB_METHODS = name_set(
    """betavariate binomialvariate choice choices expovariate gammavariate gauss getrandbits
    lognormvariate normalvariate paretovariate randbytes randint random randrange sample shuffle
    triangular uniform vonmisesvariate weibullvariate"""
)
STDLIB_DRAWS = frozenset(f"random.{name}" for name in STDLIB_METHODS)

# Without `random_state` these use NumPy's global generator.
RANDOM_STATE_ALWAYS = (
    name_set("resample shuffle", "sklearn.utils.")
    | name_set("KMeans MiniBatchKMeans SpectralClustering kmeans_plusplus", "sklearn.cluster.")
    | name_set("GaussianMixture BayesianGaussianMixture", "sklearn.mixture.")
    | name_set("MLPClassifier MLPRegressor", "sklearn.neural_network.")
    | name_set("SGDClassifier SGDRegressor RANSACRegressor", "sklearn.linear_model.")
    | name_set("GaussianRandomProjection SparseRandomProjection", "sklearn.random_projection.")
    | name_set(
        """BaggingClassifier BaggingRegressor ExtraTreesClassifier ExtraTreesRegressor
        IsolationForest RandomForestClassifier RandomForestRegressor""",
        "sklearn.ensemble.",
    )
    | name_set(
        """GroupShuffleSplit ParameterSampler RandomizedSearchCV RepeatedKFold
        RepeatedStratifiedKFold ShuffleSplit StratifiedShuffleSplit train_test_split""",
        "sklearn.model_selection.",
    )
    | name_set(
        """make_blobs make_circles make_classification make_moons make_regression make_s_curve
        make_swiss_roll""",
        "sklearn.datasets.",
    )
    | name_set("FastICA LatentDirichletAllocation TruncatedSVD", "sklearn.decomposition.")
    | name_set("Nystroem RBFSampler", "sklearn.kernel_approximation.")
    | name_set("inspection.permutation_importance utils.extmath.randomized_svd", "sklearn.")
    | name_set("rand random", "scipy.sparse.")
)
# These draw only with one of the given values for the keyword.
RANDOM_STATE_BY_OPTION: dict[str, tuple[str, tuple[object, ...]]] = {
    "sklearn.decomposition.NMF": ("init", ("random",)),
    "sklearn.decomposition.PCA": ("svd_solver", ("randomized",)),
    "sklearn.linear_model.ElasticNet": ("selection", ("random",)),
    "sklearn.linear_model.Lasso": ("selection", ("random",)),
    "sklearn.linear_model.LogisticRegression": ("solver", ("sag", "saga")),
    "sklearn.linear_model.Ridge": ("solver", ("sag", "saga")),
    "sklearn.manifold.TSNE": ("init", ("random",)),
    "sklearn.svm.LinearSVC": ("dual", (True,)),
}
RANDOM_STATE_IF_SHUFFLED = name_set(
    "GroupKFold KFold StratifiedGroupKFold StratifiedKFold", "sklearn.model_selection."
)

NUMPY_BIT_GENERATORS = name_set(
    "MT19937 PCG64 PCG64DXSM Philox SFC64 SeedSequence", "numpy.random."
)
GENERATORS = {
    "torch.Generator": Library.TORCH,
    "numpy.random.Generator": Library.NUMPY,
    "numpy.random.RandomState": Library.NUMPY,
    "numpy.random.default_rng": Library.NUMPY,
    "random.Random": Library.STDLIB,
}
SEEDED_AT_BIRTH = NUMPY_BIT_GENERATORS | name_set(
    "numpy.random.RandomState numpy.random.default_rng random.Random"
)
GLOBAL_SEEDERS = {
    "torch.default_generator.manual_seed": Library.TORCH,
    "torch.manual_seed": Library.TORCH,
    "torch.seed": Library.TORCH,
    "numpy.random.seed": Library.NUMPY,
    "random.seed": Library.STDLIB,
}
_DEVICE_MODULES = name_set("cuda cuda.random mtia xpu xpu.random", "torch.")
DEVICE_SEEDERS = name_set("manual_seed seed", "torch.mps.").union(
    *(name_set("manual_seed manual_seed_all seed seed_all", f"{each}.") for each in _DEVICE_MODULES)
)
GLOBAL_RESTORERS = {
    "torch.default_generator.set_state": Library.TORCH,
    "torch.set_rng_state": Library.TORCH,
    "numpy.random.set_state": Library.NUMPY,
    "random.setstate": Library.STDLIB,
}
# Helpers that seed all three, whichever package they are imported from.
SEED_EVERYTHING = name_set("seed_everything set_seed set_random_seed enable_full_determinism")

NUMBA_COMPILERS = name_set("cfunc guvectorize jit njit vectorize", "numba.")
ENVIRONMENT_MAKERS = name_set("gym.make gym.vector.make gymnasium.make gymnasium.make_vec")

# These run a model for its graph, its size or its speed, whatever the values of its input.
MODEL_INSPECTORS = name_set(
    "export.export jit.trace jit.trace_module onnx.export profiler.profile", "torch."
)
MODEL_INSPECTORS_PACKAGES = tuple(
    f"{package}."
    for package in name_set(
        """calflops coremltools fvcore.nn onnxruntime ptflops thop torch.utils.benchmark
        torch.utils.flop_counter torch_tensorrt torchinfo torchprofile torchsummary"""
    )
)

_STAR_EXPORTS = frozenset(
    (*TORCH_DRAWS, *NUMPY_DRAWS, *STDLIB_DRAWS, *SHUFFLERS, *GENERATORS, *GLOBAL_SEEDERS)
) | {"numpy.random", "torch.nn"}


def exported_by(star_imports: list[str], name: str) -> str | None:
    """What `name` means in a file that never binds it."""
    for package in reversed(star_imports):
        if f"{package}.{name}" in _STAR_EXPORTS:
            return f"{package}.{name}"
    return f"builtins.{name}" if hasattr(builtins, name) else None
