"""The operations of torch and NumPy, grouped by what they return."""

from detlint.analysis.syntax import names

# The same elements in the same dtype, whether called as a method or as a function.
REARRANGING = names(
    """ascontiguousarray cat clone concat concatenate contiguous copy detach expand expand_as
    expand_dims flatten flip hstack moveaxis movedim narrow permute pin_memory repeat
    repeat_interleave requires_grad_ reshape roll squeeze stack swapaxes t tile transpose unflatten
    unsqueeze view view_as vstack"""
)
SAME_DTYPE = REARRANGING | names("abs clamp clip gather index_select masked_fill pad round")
BOOLEAN = names(
    """all any eq ge gt isclose isfinite isin isinf isnan le logical_and logical_not logical_or
    logical_xor lt ne"""
)
INDICES = names("argmax argmin argsort argwhere count_nonzero nonzero searchsorted")
REDUCTIONS = names(
    "all amax amin any argmax argmin count_nonzero max mean median min norm prod std sum var"
)
ARITHMETIC = (
    REDUCTIONS
    | BOOLEAN
    | INDICES
    | names(
        """add addcdiv addcmul addmm baddbmm bincount bmm cdist ceil clamp_max clamp_min cos
        cumprod cumsum diag diff div dot einsum exp floor lerp log log10 log1p log2 log_softmax
        logsumexp masked_select matmul maximum minimum mm mul multinomial nan_to_num nanmean neg
        outer pow quantile relu rsqrt scatter sigmoid sign sin softmax sort sqrt square sub tanh
        topk tril triu unique unique_consecutive where"""
    )
)
SPLITTING = names("chunk split tensor_split unbind")

# Calling one of these on a value shows that it is a tensor and not an array or a module.
TENSOR_ONLY_METHODS = names(
    """backward clamp clamp_ contiguous detach dim expand expand_as log_softmax long masked_fill
    masked_fill_ new_empty new_full new_ones new_tensor new_zeros numel permute softmax type_as
    unsqueeze view_as"""
)
# These read a tensor's description or its values into Python.
NUMBER_METHODS = names(
    """allclose data_ptr dim element_size equal get_device is_complex is_contiguous
    is_floating_point item ndimension nelement numel size stride"""
)
TENSOR_ATTRIBUTES = names("T data grad imag indices mT real values")
NUMBER_ATTRIBUTES = names("is_cuda is_sparse itemsize nbytes ndim requires_grad training")

FACTORIES = names(
    "arange empty eye full linspace logspace ones rand randint randn randperm zeros", "torch."
)
LIKE_FACTORIES = names(
    "empty_like full_like ones_like rand_like randint_like randn_like zeros_like", "torch."
)
STORED_ARRAYS = names("frombuffer fromfile load memmap", "numpy.")

STRING_METHODS = names(
    """decode lower lstrip read read_text readline removeprefix removesuffix replace rstrip strip
    upper"""
)
STRING_FUNCTIONS = names("abspath basename dirname expanduser join relpath", "os.path.") | {
    "builtins.repr",
    "builtins.str",
    "pathlib.Path",
}
LISTING_FUNCTIONS = names("glob.glob glob.iglob os.listdir os.scandir os.walk")
LISTING_METHODS = names("glob iterdir rglob")
NUMBER_FUNCTIONS = names("bool float hash id int isinstance len ord", "builtins.") | names(
    "allclose equal initial_seed is_tensor numel", "torch."
)
# These hand on the items of their first argument, in order.
ITERATION_WRAPPERS = names("iter list reversed tuple", "builtins.") | names(
    "itertools.chain itertools.cycle itertools.islice"
)
PROGRESS_BARS = names("progress_bar track tqdm TQDM")
