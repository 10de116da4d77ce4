"""Whatever the recorder replaces still copies, pickles, compiles and introspects as it did."""

import pytest

from tests.runtime.helpers import assert_identical

IMPORTS = "import copy, datetime, inspect, pickle, re, subprocess, cloudpickle\n"

LIST_REPLACED = """
    from detlint.runtime.record import patching
    for undo in patching._undo:
        held = inspect.getclosurevars(undo).nonlocals if inspect.isfunction(undo) else {}
        if inspect.ismodule(owner := held.get("owner")):
            print(owner.__name__, "", held["name"], sep=":")
        elif inspect.isclass(owner):
            print(owner.__module__, owner.__qualname__, held["name"], sep=":")
"""

DESCRIBE = """
    INSTANCES = [
        random.Random(0), np.random.RandomState(0), np.random.default_rng(0), np.random.PCG64(0),
        torch.Generator(), torch.ones(1),
    ]
    QUESTIONS = {
        "kind": lambda f: [
            test(f) for test in (inspect.isbuiltin, inspect.ismethod, inspect.isroutine)
        ],
        "names": lambda f: (f.__name__, f.__qualname__),
        "doc": lambda f: (f.__doc__ or "")[:40],
        "self": lambda f: type(f.__self__).__name__,
        "signature": lambda f: list(inspect.signature(f).parameters),
        "copy": lambda f: (copy.copy(f) is f, copy.deepcopy(f) is f),
        "pickle": lambda f: (pickle.loads(pickle.dumps(f)) == f, b"detlint" in pickle.dumps(f)),
        "cloudpickle": lambda f: b"detlint" in cloudpickle.dumps(f),
    }
    def answer(question, function):
        try:
            return question(function)
        except Exception as error:
            return type(error).__name__
    for entry in open("replaced.txt").read().split():
        module, cls, name = entry.split(":")
        owner = getattr(sys.modules[module], cls) if cls else sys.modules[module]
        if re.fullmatch(r"_.*[^_]|R?Lock|randbits", name):
            continue  # no program holds these
        instances = [each for each in INSTANCES if cls and isinstance(each, owner)]
        for holder in (owner, *instances):
            if callable(function := getattr(holder, name)):
                for title, question in QUESTIONS.items():
                    print(entry, type(holder).__name__, title, answer(question, function))
    for function in (DataLoader.__init__, subprocess.Popen, random.sample, torch.Tensor.__format__):
        print(inspect.getfullargspec(function)[:3])
    print(torch.Tensor.item, os.listdir, os.listdir in os.supports_fd, "done")
"""


def assert_unchanged(project):
    plain = project.python("train.py")
    assert plain.stdout.endswith("done\n"), plain.stderr
    lines = zip(plain.stdout.splitlines(), project.trace().stdout.splitlines(), strict=True)
    assert not (changed := [f"- {a}\n+ {b}" for a, b in lines if a != b]), "\n".join(changed)


def test_every_replaced_callable_answers_as_the_original(project):
    project.torch(LIST_REPLACED.replace("\n", f"\n    {IMPORTS}", 1), "list.py")
    replaced = project.trace("list.py").stdout
    assert {"os::listdir", "random::random", "torch:Tensor:item"} <= set(replaced.split())
    project.write(replaced, "replaced.txt")

    project.torch(DESCRIBE.replace("\n", f"\n    {IMPORTS}", 1))

    assert_unchanged(project)


def test_a_copy_of_a_bound_method_shares_or_copies_its_generator_as_before(project):
    project.torch("""
        import copy, pickle, cloudpickle
        own, rng, generator = random.Random(0), np.random.default_rng(0), torch.Generator()
        random.seed(0), np.random.seed(0)
        methods = [own.random, own.gauss, random.random, rng.random, np.random.rand]
        for clone in (copy.copy, copy.deepcopy, lambda m: pickle.loads(cloudpickle.dumps(m))):
            for method in methods:
                arguments = (0, 1) if method.__name__ == "gauss" else ()
                print(clone({"draw": method})["draw"](*arguments), method(*arguments))
        copy.deepcopy(generator.manual_seed)(5)
        x = torch.zeros(1)
        read = copy.deepcopy(x.item)
        x += 1
        print(generator.initial_seed(), read(), "done")
    """)
    assert_unchanged(project)
    assert project.json("show", "trace")["unobserved"] == []


def test_draws_through_a_method_that_was_sent_to_a_pool_are_recorded(project):
    project.write("""
        import multiprocessing, random
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(random.Random.random, [random.Random(0)])
        print(random.Random(1).random())
    """)
    assert_identical(project.verify())


def test_a_warning_names_the_programs_line(project):
    project.torch("""
        float(torch.ones(1, requires_grad=True))
        np.random.shuffle(torch.zeros(2))
    """)
    warned = project.python("train.py").stderr
    assert warned.count("train.py:") == 2
    assert project.trace().stderr.startswith(warned)


CALLS = [
    "torch.Tensor.item(x[0])",
    "torch.Tensor.tolist(x)[0]",
    "torch.Tensor.__int__(x[0])",
    "x[0].item() + int(x[1]) + x.tolist()[0]",
    "torch.from_numpy(torch.Tensor.numpy(x))",
    "held(x[0])",
    "random.random()",
    "random.uniform(0, 1) + random.randrange(9)",
    "random.choice([1, 2, 3])",
    "own.random()",
    "own.randint(0, 9)",
    "random.Random(3).random()",
    "random.getrandbits(3)",
    "torch.from_numpy(np.random.rand(2))",
    "torch.from_numpy(rng.random(2))",
    "torch.rand(2, generator=generator.manual_seed(1))",
    "len(os.listdir('/')) * 0",
    "(time.time() > 0)",
]


@pytest.mark.parametrize("fullgraph", [True, pytest.param(False, marks=pytest.mark.e2e)])
def test_compiled_calls_give_the_same_graphs_and_numbers(project, fullgraph):
    project.torch(f"""
        import logging
        from torch._dynamo.utils import counters
        logging.disable()
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        own, rng, generator = random.Random(0), np.random.default_rng(0), torch.Generator()
        held = torch.Tensor.item
        for call in {CALLS}:
            counters.clear()
            function = eval(f"lambda x: (x + 1) * ({{call}})")
            compiled = torch.compile(function, backend="eager", fullgraph={fullgraph})
            try:
                results = [compiled(torch.ones(2).long()).tolist() for _ in range(2)]
                print(call, results, dict(counters["stats"]))
            except torch._dynamo.exc.TorchDynamoException:
                print(call, "is refused")
        print("done")
    """)
    assert_unchanged(project)
