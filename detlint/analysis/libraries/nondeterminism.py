"""The calls whose result can differ between two runs of one program, by qualified name."""

from detlint.analysis.syntax.nodes import name_set

CLOCKS = (
    name_set("monotonic perf_counter process_time thread_time time", "time.")
    | name_set("monotonic_ns perf_counter_ns process_time_ns thread_time_ns time_ns", "time.")
    | name_set("date.today datetime.now datetime.today datetime.utcnow", "datetime.")
    | {"timeit.default_timer"}
)
PROCESS_IDS = name_set("os.getpid os.getppid threading.get_ident threading.get_native_id")
SYSTEM_ENTROPY = name_set("os.urandom random.SystemRandom uuid.uuid1 uuid.uuid4") | name_set(
    "SystemRandom choice randbelow randbits token_bytes token_hex token_urlsafe", "secrets."
)
# What each of these reads, as a message names it.
VARYING = {
    **dict.fromkeys(CLOCKS, "the clock"),
    **dict.fromkeys(PROCESS_IDS, "a process or thread id"),
    **dict.fromkeys(SYSTEM_ENTROPY, "system entropy"),
    "builtins.id": "a memory address",
}

# These return files in the order that the file system keeps them.
LISTING_FUNCTIONS = name_set("glob.glob glob.iglob os.listdir os.scandir os.walk")
LISTING_METHODS = name_set("glob iterdir rglob")
