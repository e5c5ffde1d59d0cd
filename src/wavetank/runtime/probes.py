"""Calls that fail in sound programs too, which ask in order to find out."""

from wavetank.runtime.table import Status


class Probe(Status):
    """Makes the call return `code`, in silence. Its `hint` is for when the program then fails."""

    def __init__(self, code: int, hint: str) -> None:
        super().__init__(code)
        self.hint = hint
