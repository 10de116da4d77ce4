"""Projects whose findings and fixes take more than one file."""

# The loop in one file makes the readback in the other a finding.
NORM = "import torch\ndef norm(x):\n    return 2 * x.norm().item()\n"
LOOP = "from helpers import norm\nfor x in loader:\n    norm(x)\n"
HOT = {"helpers.py": NORM, "train.py": LOOP}

# The script is unseeded unless its helper seeds.
SEEDS = "import torch\ndef start():\n    torch.manual_seed(0)\n"
IDLE = "def start():\n    pass\n"
SCRIPT = "import torch\nimport boot\nboot.start()\nprint(torch.rand(1))\n"

# The fix makes a generator in one file and passes it to the draw in the other.
ROUTE = {
    "noise.py": "import torch\ndef noise(n):\n    return torch.randn(n)\n",
    "train.py": "import torch\nfrom noise import noise\ntorch.manual_seed(0)\nprint(noise(3))\n",
}
