"""How the lower layers say what they are doing."""


class Progress:
    """Counts downloads and shows nothing. The command line has subclasses that print."""

    def __init__(self) -> None:
        self.downloaded_bytes = 0

    def begin(self, title: str) -> None:
        """A new piece of work starts, such as one release of a bisect."""

    def status(self, doing: str) -> None:
        """That work has entered another stage."""

    def download(self, done: int, total: int) -> None:
        """That work has fetched `done` of about `total` bytes. `total` is 0 when unknown."""

    def finish(self, result: str) -> None:
        """That work is over."""

    def note(self, text: str) -> None:
        """Something that the user should know, apart from the work in hand."""
