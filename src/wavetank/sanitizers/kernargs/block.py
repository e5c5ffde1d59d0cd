"""A kernarg block as the program left it."""

UNWRITTEN = bytes.fromhex("5bad7ee1")  # what fresh kernarg memory holds; no count, size or address


class Block:
    """`data` may stop short of the kernel's arguments. `misalignment` is its address modulo 4."""

    def __init__(self, data: memoryview, misalignment: int) -> None:
        self.data = data
        self._fresh = (UNWRITTEN * (len(data) // 4 + 2))[misalignment:]

    def number(self, offset: int, size: int) -> int:
        return int.from_bytes(self.data[max(offset, 0) : max(offset + size, 0)], "little")

    def ends_before(self, offset: int, size: int) -> bool:
        return offset + size > len(self.data)

    def unwritten(self, offset: int, size: int) -> bool:
        end = offset + size
        return self.ends_before(offset, size) or self.data[offset:end] == self._fresh[offset:end]

    def partly_unwritten(self, offset: int, size: int) -> bool:
        return self.unwritten(offset, size) or UNWRITTEN in bytes(self.data[offset : offset + size])

    def clear(self, offset: int, size: int) -> None:
        """Gives what was not written the zeros of a fresh page."""
        step = min(size, 4) or 1
        for at in range(offset, min(offset + size, len(self.data)) - step + 1, step):
            if self.unwritten(at, step):
                self.data[at : at + step] = bytes(step)
