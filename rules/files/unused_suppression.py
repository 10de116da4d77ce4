from detlint.rule import EngineRule


class UnusedSuppression(EngineRule):
    """An ignore comment hides nothing.

    Why it matters: a stale comment will hide the next real finding on its line. Only the codes of
    selected rules are judged, and in a `# noqa` comment only those that begin with `DET`.

    The fix removes the unused codes, or the comment if none is left. It is safe.
    """

    code = "DET002"
    name = "unused-suppression"

    flagged = (
        """
        import torch
        noise = torch.randn(3, generator=generator)  # detlint: ignore[DET101]  # here
        """,
        "size = 3  # noqa: E501, DET101  # here",
        "size = 3  # detlint: ignore  # here",
        "size = 3  # detlint: ignore[DET999]  # here",
    )
    clean = (
        """
        import torch
        def noise():
            return torch.randn(3)  # detlint: ignore[DET101]
        """,
        "size = 3  # noqa: E501",
        "size = 3  # noqa",
        "text = '# detlint: ignore[DET101]'",
    )
    fixed = (
        ("size = 3  # detlint: ignore[DET101]", "size = 3"),
        ("size = 3  # noqa: E501, DET101", "size = 3  # noqa: E501"),
        ("size = 3  # the width  # noqa: DET101", "size = 3  # the width"),
        ("size = 3  # detlint: ignore  # the width", "size = 3  # the width"),
    )
