"""How large models are trained, on any device: scaled losses, split steps and emptied weights."""

import json

import pytest

from tests.runtime.helpers import assert_identical, blame


def events(project, kind):
    return [e for e in project.json("show", "--events", "trace")["events"] if e["kind"] == kind]


def against_variant(project, *words):
    return project.verify(*words, "--against", "train.py variant", "train.py")


SCALED = """
    torch.manual_seed(0)
    model = nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scaler = torch.amp.GradScaler("cpu", enabled="variant" in sys.argv)
    for step in range(3):
        optimizer.zero_grad()
        scaler.scale(model(torch.randn(4, 8)).pow(2).mean()).backward()
        scaler.step(optimizer)
        scaler.update()
"""


def test_a_loss_is_taken_before_it_is_scaled_unless_by_an_earlier_release(project):
    project.torch(SCALED)
    report = against_variant(project, "-o", "runs")
    assert_identical(report)
    assert report["compared"]["losses"] == 3

    (launch,) = project.folder.glob("runs/run1/launch-*")
    (facts,) = launch.glob("*.facts")
    facts.write_text(facts.read_text().replace(', "revision": 1', ""))
    manifest = json.loads((launch / "launch.json").read_text())
    manifest["files"][facts.name] = None
    (launch / "launch.json").write_text(json.dumps(manifest))
    assert "Trace run 1 again" in project.json("diff", "runs/run1", "runs/run2")["outcome"]


SPLIT = """
    torch.manual_seed(0)
    model = nn.Linear(8, 1)
    def by_group():
        groups = optimizer.param_groups
        for optimizer.param_groups in ([group] for group in groups):
            optimizer.step()
        optimizer.param_groups = groups
    def by_parameter():
        for optimizer.param_groups[0]["params"] in ([weight] for weight in model.parameters()):
            optimizer.step()
    def without_a_group():
        del optimizer.param_groups[1:]
        optimizer.step()
    how = sys.argv[1]
    groups = [{"params": [weight]} for weight in model.parameters()] + [{"params": []}]
    groups[0]["weight_decay"] = 0.5 * ("decay" in sys.argv)
    given = model.parameters() if how == "by_parameter" else groups
    optimizer = torch.optim.SGD(given, 0.1)  # built
    if how == "by_group":
        optimizer.param_groups.pop()
    for step in range(5):
        model.zero_grad()
        model(torch.randn(4, 8)).pow(2).mean().backward()
        globals().get(how, optimizer.step)()
"""


@pytest.mark.parametrize("how", ["by_parameter", "without_a_group"])
def test_steps_are_counted_once_however_the_groups_change(project, how):
    project.torch(SPLIT)
    assert project.show("train.py", how)["steps"] == 5


def test_a_step_that_is_made_group_by_group_equals_a_whole_one(project):
    project.torch(SPLIT)
    report = project.verify("--against", "train.py whole", "train.py", "by_group")
    assert_identical(report)
    assert (report["compared"]["steps"], report["compared"]["weights"]) == (5, 2 + 10 + 2)


def test_a_setting_of_the_first_of_several_calls_is_named(project):
    project.torch(SPLIT)
    report = project.verify("--against", "train.py by_group decay", "train.py", "by_group")
    assert blame(report) == ("other", project.at("built"))
    assert "weight_decay: 0.0 against 0.5" in report["divergence"]["message"]


def test_an_emptied_parameter_is_hashed_by_its_share_without_the_padding(project):
    project.torch("""
        model = nn.ParameterList([torch.empty(0)])
        model[0].ds_numel = 3
        model[0].ds_tensor = torch.tensor([1.0, 2.0, "variant" in sys.argv, os.getpid()])
    """)
    assert_identical(project.verify())
    assert against_variant(project, "--no-rerun")["outcome"] == "The final weights differ."


def test_the_last_step_covers_parameters_that_have_replaced_others(project):
    project.torch("""
        optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
        for step in range(3):
            weight = torch.tensor([float(step == 2 and "variant" in sys.argv)])
            optimizer.param_groups[0]["params"] = [weight]
            torch.ones((), requires_grad=True).backward()
            optimizer.step()
    """)
    report = against_variant(project, "--every", "2", "--no-rerun")
    assert report["outcome"] == "The final weights differ."


LARGE = """
    import io
    model = nn.ParameterList([torch.zeros(2**24, dtype=torch.bfloat16), torch.zeros(1)])
    optimizer, start = torch.optim.SGD(model.parameters(), 0.1), 0
    if "resume" in sys.argv:
        model.load_state_dict(torch.load("step5.pt"))
        start = 5
    for step in range(start, 11):
        optimizer.zero_grad()
        (model[1] + 1).sum().backward()
        if step == 3 and "variant" in sys.argv:
            model[0].data[77] = 1
        optimizer.step()
        if step == 4 and "save" in sys.argv:
            torch.save(model.state_dict(), "step5.pt")
"""


@pytest.mark.slow
def test_a_large_models_weights_are_hashed_less_often_and_the_report_says_so(project):
    project.forked = True
    project.torch(LARGE)
    project.trace("--every", "1", "train.py", to="whole")
    project.trace()
    assert sorted({event["step"] for event in events(project, "weight")}) == [0, 1, 7]
    report = project.json("diff", "trace", "whole")
    assert_identical(report)
    assert "every 8th" in str(report["set_aside"])
    project.trace("train.py", "variant", to="variant")
    assert project.json("diff", "trace", "variant")["outcome"] == "Parameters differ by step 7."

    project.trace("train.py", "save", to="saved")
    project.trace("train.py", "resume", to="resumed")
    resumed = project.json("diff", "--compare", "results", "saved", "resumed")
    assert_identical(resumed)
    assert "resumes at step 5" in str(resumed["notes"])
