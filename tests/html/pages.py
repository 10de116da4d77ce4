"""Programs that fill a page, and reading one back."""

from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

# With an argument it validates after each epoch, and so parts from the plain run at step 6.
TRAINING = """
    torch.manual_seed(0)
    torch.set_num_threads(len(sys.argv))
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2))
    train = DataLoader(torch.randn(24, 8), batch_size=4, shuffle=True)
    val = DataLoader(torch.ones(4, 8), batch_size=4)  # loader
    for epoch in range(3):
        for batch in train:  # loop
            update(model, (model(batch) - batch).square().mean())
        if sys.argv[1:]:
            list(val)
"""

MARKUP = "</style></svg></code><script>document.title='run'</script><img src=x onerror=alert(1)>"
MARKED_UP_FILE = "<b onclick=x>&amp; $\\frac$ 噪.py"
MARKED_UP = f"""
    import threading, detlint, torch
    def work():
        noise = torch.rand(2, 3, requires_grad=True)  # {MARKUP}
        detlint.dump({MARKUP!r}, noise)
        noise.sum().backward()  # $\\frac$ <i>
    thread = threading.Thread(target=work, name={MARKUP!r})
    thread.start()
    thread.join()
"""


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.builder.start(tag, {name: value or "" for name, value in attrs})
        if tag in ("meta", "link"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag

    def handle_data(self, data):
        self.builder.data(data)


def read_page(path):
    parser = _Parser()
    parser.feed(path.read_text(encoding="utf-8").partition("\n")[2])
    return parser.builder.close()


def page_of(project, command, *words, status):
    result = project.detlint(command, "--html", "page.html", *words)
    assert result.returncode == status, result.stdout + result.stderr
    assert "Warning" not in result.stderr
    return read_page(project.folder / "page.html")


def section(page, name):
    return page.find(f".//*[@id='{name}']")


def texts(element):
    return [text.strip() for text in element.itertext() if text.strip()]


def words(element):
    return " ".join("".join(element.itertext()).split())


def rows(element):
    """Of its first table."""
    return [[" ".join(texts(cell)) for cell in row] for row in element.find(".//tbody")]


def compare_training(project):
    project.torch(TRAINING)
    against = ("--against", "train.py often")
    return page_of(project, "verify", "-o", "runs", "--dump", "0", *against, "train.py", status=1)


def compare_marked_up(project):
    project.write(MARKED_UP, MARKED_UP_FILE)
    return page_of(project, "verify", "-o", "<u>", "--no-rerun", MARKED_UP_FILE, MARKUP, status=1)
