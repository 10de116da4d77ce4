"""Every guess that detlint makes from how a name is spelled.

    looks_like_loader("valLoader2")   # True: the words are "val" and "loader"
    looks_like_loader("downloader")   # False: only whole words count

A guess may choose a warning, its wording, or silence. It never makes a fix safe. What a library
really calls its functions is no guess, and belongs in `libraries`.
"""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


@lru_cache(maxsize=2**14)
def _spelled(name: str) -> str:
    """`^_train_loader_$` for `trainLoader`, `train_loader` and `TRAIN_LOADER2`."""
    return "_".join(["^", *_WORD.findall(name), "$"]).lower()


class Guess:
    """Whether any of some names holds one of the phrases: whole words, joined by `_`.

    A phrase that starts with `^` must begin the name, and one that ends in `$` must end it.
    """

    def __init__(self, phrases: str) -> None:
        self.phrases = phrases.split()
        bounded = (f"_{each}_".replace("_^", "^_").replace("$_", "_$") for each in self.phrases)
        self._needles = tuple(bounded)
        self._holds = lru_cache(maxsize=2**12)(self._search)

    def __call__(self, *names: str) -> bool:
        return self._holds(names[0]) if len(names) == 1 else any(map(self._holds, names))

    def _search(self, name: str) -> bool:
        return any(map(_spelled(name).__contains__, self._needles))


# What a class or a function is for.
looks_like_module_class = Guess("module$ pre_trained_model$ model_mixin$")
looks_like_data_module = Guess("data_module")
looks_like_dataset_class = Guess("dataset$ image_folder$")
looks_like_collate = Guess("collate collator")
looks_like_test_class = Guess("test_case$ tests$ test$")
looks_like_test = Guess("test")
looks_like_set_up = Guess("convert export init initialize load prepare reset save setup")
looks_like_program = Guess("args main run save seed spawn train")
looks_like_launcher = Guess("^fire$ ^apply$ ^run$ ^spawn$")
looks_like_factory = Guess("build create get init load make new unwrap")
looks_like_lazy_set_up = Guess("build init initialize setup")
looks_like_step_method = Guess(
    """^compute_loss$ ^forward$ ^model_step$ ^on_after_backward$ ^on_before_optimizer_step$
    ^on_step_end$ ^on_train_batch_end$ ^on_train_batch_start$ ^on_validation_batch_end$
    ^predict_step$ ^prediction_step$ ^shared_step$ ^test_step$ ^train_step$ ^training_step$
    ^validation_step$"""
)
looks_like_taking_batch = Guess("step$ forward$")
looks_like_stepping_class = Guess("optimizer$ scheduler$ scheduler_mixin$")
looks_like_rate_schedule = Guess("lr")
looks_like_called_each_step = Guess("attn criterion denoiser loss")
looks_like_forward_pass = Guess("forward next_token")
looks_like_averaging = Guess("ema momentum polyak update")
looks_like_resizing = Guess("crop hwc pad resize")
looks_like_evaluation = Guess("eval test val validation")
looks_like_complaint = Guess("assert ^error$ ^exception$ ^warn$ ^warning$ ^warning_once$")

# What a variable holds.
looks_like_model = Guess(
    """actor$ backbone$ critic$ decoder$ discriminator$ encoder$ model$ net$ network$ policy$
    student$ teacher$ transformer$ unet$ vae$"""
)
looks_like_whole_model = Guess("model net network")
looks_like_model_output = Guess("^last_hidden_state$ ^logits$ ^loss$ ^sample$")
looks_like_loss = Guess("cost criterion err loss objective")
looks_like_optimiser = Guess("opt optim optimiser optimizer")
looks_like_scaler = Guess("scaler")
looks_like_scheduler = Guess("scheduler")
looks_like_environment = Guess("env envs")
looks_like_preprocessor = Guess("processor tokenizer")
looks_like_settings = Guess("args$ cfg$ conf$ config$ flags$ hparams$ opt$ options$ opts$")
looks_like_device = Guess("cuda dev device devices gpu rank")
looks_like_only_device = Guess("device$ ^dev$ ^gpu$ ^rank$ local_rank$")  # `x_gpu` is a tensor
looks_like_accelerator = Guess("accelerator$")
looks_like_dtype = Guess("dtype")
looks_like_cpu = Guess("cpu")
looks_like_host_data = Guess("cpu np numpy ^batch_sizes$")  # the last as in a `PackedSequence`
looks_like_rank = Guess("rank")
looks_like_split = Guess("test train val valid")
looks_like_training_mode = Guess("train training")
looks_like_text = Guess(
    """categories chars corpus filenames files names paths sentences tags text texts
    vocabulary word words"""
)
looks_like_no_result = Guess(  # a random name, delay or colour
    """backoff colors delay dummy example filename name port sleep suffix tag uid wait
    job_id$ log_dir$ out_dir$ output_dir$ run$ run_id$ save_dir$ session_id$ tmp_dir$"""
)

# What a loop goes over.
looks_like_loader = Guess("batches dataloader dl loader minibatches")
looks_like_steps = Guess("iterations iters sigmas steps timesteps")
looks_like_timesteps = Guess("timesteps")
looks_like_timestep = Guess("^t$ ^timestep$")
looks_like_step = Guess(
    "^batch$ ^batch_idx$ ^global_step$ ^iter_num$ ^iteration$ ^minibatch$ ^step$ ^timestep$"
)
looks_like_epoch = Guess("epoch epochs")
looks_like_batch_size = Guess("^b$ ^batch$ ^batch_size$ ^bs$ ^bsz$ ^total_samples$")
looks_like_parameters = Guess("^params$ ^shadow_params$")

# Tests that seldom pass.
looks_like_interval = Guess("every freq frequency interval period")
looks_like_rare_flag = Guess(
    "best debug done dump first isinf isnan last plot profile verbose visualize"
)
looks_like_usual_flag = Guess("built hasattr initialized initted isfinite ready")
looks_like_logging = Guess("add_scalar log logger logging print set_postfix")
looks_like_chore = Guess("checkpoint eval evaluate log logging print report save sync validate")
looks_like_due = Guess("due need needs now should step time")
looks_like_deadline = Guess("best last next time")
looks_like_counter = Guess("batch count epoch i idx index it iter iteration itr ni step steps")
looks_like_cache = Guess("cache cached state")
looks_like_accumulation = Guess("acc accum accumulate accumulation")

# Seeds and generators.
looks_like_seed = Guess("seed seeds")
looks_like_seed_value = Guess("seed$ seed_value$ seed_val$ ^random_state$")
looks_like_identifier = Guess("name$ id$")
looks_like_seeding = Guess("determinism deterministic reproducibility reproducible rng seed seeds")
looks_like_start_up = Guess("init initialize setup")
looks_like_seeding_only_itself = Guess("env envs log logger space writer")
looks_like_inspection = Guess("add_graph flop flops macs onnx torchscript")
looks_like_transform = Guess("augment augmentation augmentations transform transforms")
looks_like_fixed_order = Guess("deterministic fixed inference once static")
looks_like_trainer = Guess("trainer$")
looks_like_generator = Guess("gen generator rng")
looks_like_rng = Guess("rng")
looks_like_randomness = Guess("generator random")
looks_like_setting_state = Guess("restore seed sync synchronize")
looks_like_restoring = Guess("load restore set")
looks_like_loading = Guess("load")
looks_like_state = Guess("state")

# Weights.
looks_like_initialiser = Guess("kaiming lecun orthogonal trunc variance xavier")
looks_like_initialising = Guess("init initialization initialize initializer reinit reset")
looks_like_weights = Guess(
    """bias biases conv embed embedding embeddings head kernel layer layers linear lora module
    param parameter parameters params weight weights"""
)
looks_like_activations = Guess(
    "env episode hidden image latent latents mask noise population state"
)
looks_like_saved_weights = Guess("checkpoint model pretrained weights")
