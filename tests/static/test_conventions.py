"""Each word that detlint guesses from has a name here that needs it, as programs spell it."""

import pytest

from detlint.analysis import conventions
from detlint.analysis.conventions import Guess

# By question: the names that it must accept, then after the bar those that it must not.
TABLE = """
module_class: nn.Module PreTrainedModel ModelMixin | ModuleNotFoundError
data_module: LightningDataModule | Metadata
dataset_class: IterableDataset ImageFolder | DatasetInfo
collate: collate_fn DataCollator | collateral
test_class: TestCase LoaderTests DecoderTest | Contest
test: test_split | latest
set_up: convert_weights export_onnx init_cache _initialize load_scene prepare_data
    reset_parameters save_state setup | unloaded
program: parse_args main run save_all set_seed spawn train | maintain
launcher: Fire apply run spawn | dry_run
factory: build_model create_model get_model init_model load_model make_policy new_net
    unwrap_model | target_model
lazy_set_up: build _init_cache _initialize setup | rebuilding
step_method: compute_loss forward model_step on_after_backward on_before_optimizer_step on_step_end
    on_train_batch_end on_train_batch_start on_validation_batch_end predict_step prediction_step
    shared_step test_step train_step training_step validation_step | forward_once_for_export
taking_batch: training_step forward | step_size
stepping_class: Optimizer DDIMScheduler SchedulerMixin | OptimizerConfig
rate_schedule: LRScheduler | Colors
called_each_step: AttnProcessor SetCriterion Denoiser FocalLoss | Glossary
forward_pass: forward_features next_token | forwarded
averaging: ema_step momentum_encoder polyak soft_update | schema
resizing: center_crop HWC3 pad_image resize | padre
evaluation: eval_mode is_test val validation | interval
complaint: assert_allclose error exception warn warning warning_once | error_rate

model: actor backbone critic decoder discriminator image_encoder model net q_network policy
    student teacher transformer unet vae | model_name
whole_model: model ResNet network | magnet
model_output: last_hidden_state logits loss sample | sample_rate
loss: cost criterion errD total_loss objective | glossary
optimiser: opt optim optimiser optimizer | option
scaler: grad_scaler | upscale
scheduler: noise_scheduler | schedule
environment: env envs | envelope
preprocessor: image_processor tokenizer | process
settings: model_args cfg conf config FLAGS hparams opt options opts | config_path
device: cuda dev device devices gpu_id local_rank | develop
only_device: target_device dev gpu rank local_rank | x_gpu
accelerator: accelerator | accelerator_name
dtype: weight_dtype | type
cpu: cpu_device | ncpus
host_data: x_cpu image_np as_numpy batch_sizes | input
rank: LOCAL_RANK | ranking
split: test_files train_files val_files valid_files | values
training_mode: is_train training | constraint
text: categories chars corpus filenames files names paths sentences tags text texts vocabulary
    word words | context
no_result: backoff colors delay dummy_input example_input file_name filename port sleep_time
    suffix tag uid wait job_id log_dir out_dir output_dir run run_id save_dir session_id tmp_dir
    | support

loader: batches dataloader train_dl valLoader2 minibatches | downloader
steps: num_iterations max_iters sigmas steps timesteps | footsteps
timesteps: timesteps | time
timestep: t timestep | t_max
step: batch batch_idx global_step iter_num iteration minibatch step timestep | step_size
epoch: start_epoch epochs | epochal
batch_size: B batch batch_size bs bsz total_samples | batch_first
parameters: params shadow_params | num_params

interval: save_every log_freq val_frequency log_interval save_period | everything
rare_flag: is_best debug done dump_state is_first isinf isnan last_step plot profile verbose
    visualize | elastic
usual_flag: built hasattr initialized initted isfinite ready | already
logging: add_scalar log logger logging print set_postfix | logits
chore: checkpoint do_eval evaluate should_log logging print_now report save sync_gradients
    validate | logits
due: is_due need_log needs_save now should_save is_log_step time_to_save | residue
deadline: best_loss last_log next_save time | timestep
counter: batch count epoch i idx index it iter iteration itr ni step steps | item
cache: kv_cache cached state | statement
accumulation: grad_acc accum_iter accumulate gradient_accumulation_steps | accuracy

seed: base_seed seeds | exceeded
seed_value: manualSeed seed_value seed_val random_state | seed_worker
identifier: run_name job_id | grid
seeding: set_determinism make_deterministic ensure_reproducibility make_reproducible set_rng
    seed_all init_seeds | proceed
start_up: init_distributed initialize setup | finite
seeding_only_itself: env.reset envs.reset wandb.log logger.info action_space writer.add_text
    | model.reset
inspection: add_graph flop_count get_flops macs to_onnx to_torchscript | floppy
transform: augment augmentation augmentations transform transforms | transformer
fixed_order: deterministic fixed_order inference shuffle_once static | prefixed
trainer: Seq2SeqTrainer | TrainerState
generator: gen generator rng | general
rng: data_rng | wrong
randomness: generator use_random | randomise
setting_state: restore_rng set_seed sync_rng synchronize_rng_states | async_save
restoring: load_state restore_rng set_state | reset
loading: load_weights | download
state: rng_state | statement

initialiser: kaiming_uniform_ lecun_normal_ orthogonal_ trunc_normal_ variance_scaling_
    xavier_uniform_ | truncate
initialising: _init_weights initialization initialize initializer reinit reset_parameters | finite
weights: bias biases conv1 pos_embed embedding embeddings head kernel layer layers linear lora_A
    module param parameter parameters params weight weights | ahead
activations: env episode hidden image latent latents mask noise population state | estate
saved_weights: load_checkpoint load_model load_pretrained load_weights | load_config
"""
ROWS = dict(row.split(":") for row in TABLE.replace("\n    ", " ").split("\n") if row)
GUESSES = {
    name.removeprefix("looks_like_"): guess
    for name, guess in vars(conventions).items()
    if isinstance(guess, Guess)
}


def test_the_table_has_every_question():
    assert ROWS.keys() == GUESSES.keys()


@pytest.mark.parametrize("question", GUESSES)
def test_each_phrase_is_needed_and_near_misses_are_refused(question):
    guess = GUESSES[question]
    accepted, refused = (names.split() for names in ROWS[question].split("|"))

    def is_needed(phrase):
        without = Guess(" ".join(each for each in guess.phrases if each != phrase))
        return not all(map(without, accepted))

    assert [name for name in accepted if not guess(name)] == []
    assert [name for name in refused if guess(name)] == []
    assert [phrase for phrase in guess.phrases if not is_needed(phrase)] == []
