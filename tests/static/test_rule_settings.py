"""How the settings and the rules bear on one another."""

import pytest

from tests.static.helpers import findings, fixed, tidy


def codes(source, *selected, **options):
    return [each.code for each in findings(source, *selected, **options)]


def test_weight_initialisation_is_flagged_on_request():
    source = "import torch\ndef reset(layer):\n    torch.nn.init.normal_(layer.weight)"

    assert codes(source) == []
    assert codes(source, flag_weight_init=True) == ["DET101"]


@pytest.mark.parametrize("pattern", ["record", "Buffer.record", "Buf*.rec*"])
def test_hot_functions_makes_a_function_hot(pattern):
    source = "import torch\nclass Buffer:\n    def record(self, value):\n        value.cpu()"

    assert codes(source) == []
    (finding,) = findings(source, hot_functions=(pattern,))
    assert "`hot-functions`" in finding.message


@pytest.mark.parametrize("pattern", ["freeze", "tools.freeze"])
def test_seed_functions_count_as_seeding(pattern):
    source = "import torch\nfrom tools import freeze\n{}\nprint(torch.rand(1))\n{}"

    assert codes(source.format("freeze(1)", "")) == ["DET503"]
    assert codes(source.format("freeze(1)", ""), seed_functions=(pattern,)) == ["DET101"]
    assert codes(source.format("", "freeze(1)"), seed_functions=(pattern,)) == ["DET504"]


def test_fixes_use_only_what_the_oldest_torch_has():
    source = "import torch\ndef f(x, generator=None):\n    return torch.{}(x{})"
    normal, integers = source.format("randn_like", ""), source.format("randint_like", ", 9")

    assert "empty_like(x).normal_(generator=" in fixed(normal, torch_version=(2, 9))
    assert "randn_like(x, generator=" in fixed(normal, torch_version=(2, 10))
    assert fixed(integers, torch_version=(2, 9)) == tidy(integers)


def test_the_kernel_rule_follows_the_torch_version():
    source = "import torch\ntorch.use_deterministic_algorithms(True)\ntorch.nn.MaxPool3d(2)"

    assert codes(source) == []
    assert codes(source, "DET406", torch_version=(2, 8)) == ["DET406"]
    assert codes(source, "DET406", torch_version=(2, 13)) == []


def test_one_mistake_gives_one_finding_which_only_its_own_code_hides():
    source = "import torch\nprint(torch.rand(1))"

    assert codes(source) == ["DET503"]
    assert codes(source, "DET101") == ["DET101"]
    assert codes(f"{source}  # detlint: ignore[DET503]") == []
    assert codes(f"{source}  # detlint: ignore[DET101]") == ["DET503"]


@pytest.mark.parametrize(
    ("source", "word"),
    [
        ("@torch.compile(fullgraph=True)\ndef f(x):\n    return helper(x)", "compiled"),
        ("fast = torch.compile(helper)", "compiled"),
        ("@torch.jit.script\ndef f(x):\n    return helper(x)", "scripted"),
        ("def f(x):\n    return torch.utils.checkpoint.checkpoint(helper, x)", "checkpointed"),
        (
            "class Net(torch.nn.Module):\n    def forward(self, x):\n        return helper(x)\n"
            "def build():\n    return torch.compile(Net().to('cuda'))",
            "compiled",
        ),
    ],
)
def test_no_generator_is_offered_inside_captured_code(source, word):
    (finding,) = findings(f"import torch\ndef helper(x):\n    return x + torch.rand(3)\n{source}")

    assert finding.fix is None
    assert word in finding.help


@pytest.mark.parametrize(
    "body",
    [
        "g = torch.Generator().manual_seed(0)\n    return torch.rand(3, device='cuda')",
        "g = torch.Generator('cuda').manual_seed(0)\n    return torch.rand(3)",
    ],
)
def test_a_generator_on_another_device_is_not_passed(body):
    (finding,) = findings(f"import torch\ndef f():\n    {body}")

    assert finding.fix is None
    assert "device" in finding.help


def test_a_generator_that_may_not_exist_yet_is_not_passed():
    source = """
        import torch
        def f(flag):
            if flag:
                early = torch.Generator().manual_seed(0)
            x = torch.rand(3)
            late = torch.Generator().manual_seed(0)
        """

    assert [each.fix for each in findings(source, "DET101")] == [None]
