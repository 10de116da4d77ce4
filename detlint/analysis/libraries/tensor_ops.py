"""The operations of torch and NumPy, grouped by what they return."""

from detlint.analysis.syntax.nodes import name_set

# The same elements in the same dtype, whether called as a method or as a function.
REARRANGING = name_set(
    """ascontiguousarray cat clone concat concatenate contiguous copy detach expand expand_as
    expand_dims flatten flip hstack moveaxis movedim narrow permute pin_memory repeat
    repeat_interleave requires_grad_ reshape roll squeeze stack swapaxes t tile transpose unflatten
    unsqueeze view view_as vstack"""
)
SAME_DTYPE = REARRANGING | name_set("abs clamp clip gather index_select masked_fill pad round")
BOOLEAN = name_set(
    """all any eq ge gt isclose isfinite isin isinf isnan le logical_and logical_not logical_or
    logical_xor lt ne"""
)
INDICES = name_set("argmax argmin argsort argwhere count_nonzero nonzero searchsorted")
REDUCTIONS = name_set(
    "all amax amin any argmax argmin count_nonzero max mean median min norm prod std sum var"
)
ARITHMETIC = (
    REDUCTIONS
    | BOOLEAN
    | INDICES
    | name_set(
        """add addcdiv addcmul addmm baddbmm bincount bmm cdist ceil clamp_max clamp_min cos
        cumprod cumsum diag diff div dot einsum exp floor lerp log log10 log1p log2 log_softmax
        logsumexp masked_select matmul maximum minimum mm mul multinomial nan_to_num nanmean neg
        outer pow quantile relu rsqrt scatter sigmoid sign sin softmax sort sqrt square sub tanh
        topk tril triu unique unique_consecutive where"""
    )
)
# With some arguments these return a tuple of tensors.
SEVERAL_RESULTS = name_set("max median min nonzero sort topk unique unique_consecutive where")
ONE_RESULT_LAYERS = name_set("Conv1d Conv2d Conv3d Embedding Linear", "torch.nn.")
# On a device these wait, to raise an error if the computation failed.
CHECKED_LINEAR_ALGEBRA = name_set("cholesky eig eigh eigvals eigvalsh inv lu_factor pinv solve svd")
HAS_UNCHECKED_FORM = name_set("cholesky inv lu_factor solve")
SYNCHRONISERS = frozenset(
    f"torch.{each}.synchronize" for each in ("accelerator", "cuda", "mps", "xpu")
)
SPLITTING = name_set("chunk split tensor_split unbind")

# Calling one of these on a value shows that it is a tensor and not an array or a module.
TENSOR_ONLY_METHODS = name_set(
    """backward clamp clamp_ contiguous detach dim expand expand_as log_softmax long masked_fill
    masked_fill_ new_empty new_full new_ones new_tensor new_zeros numel permute softmax type_as
    unsqueeze view_as"""
)
# torch calls what these are given on every forward pass, backward pass or step.
HOOK_REGISTRARS = name_set(
    """backward_hook forward_hook forward_pre_hook full_backward_hook full_backward_pre_hook hook
    post_accumulate_grad_hook step_post_hook step_pre_hook""",
    "register_",
)
# These read a tensor's description or its values into Python.
NUMBER_METHODS = name_set(
    """allclose data_ptr dim element_size equal get_device is_complex is_contiguous
    is_floating_point item ndimension nelement numel size stride"""
)
TENSOR_ATTRIBUTES = name_set("T data grad imag indices mT real values")
NUMBER_ATTRIBUTES = name_set("is_cuda is_sparse itemsize nbytes ndim requires_grad training")

FACTORIES = name_set(
    "arange empty eye full linspace logspace ones rand randint randn randperm zeros", "torch."
)
LIKE_FACTORIES = name_set(
    "empty_like full_like ones_like rand_like randint_like randn_like zeros_like", "torch."
)
STORED_ARRAYS = name_set("frombuffer fromfile load memmap", "numpy.")

STRING_METHODS = name_set(
    """decode lower lstrip read read_text readline removeprefix removesuffix replace rstrip strip
    upper"""
)
STRING_FUNCTIONS = name_set("abspath basename dirname expanduser join relpath", "os.path.") | {
    "builtins.repr",
    "builtins.str",
    "pathlib.Path",
}
NUMBER_FUNCTIONS = name_set("bool float hash id int isinstance len ord", "builtins.") | name_set(
    "allclose equal initial_seed is_tensor numel", "torch."
)
# These hand on the items of their first argument, in order.
ITERATION_WRAPPERS = name_set("iter list reversed tuple", "builtins.") | name_set(
    "itertools.chain itertools.cycle itertools.islice"
)
PROGRESS_BARS = name_set("progress_bar track tqdm TQDM")
