"""The parameters of a case's builder that change from call to call in a server."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Count:
    """Of tokens or rows."""

    parameter: str

    def sizes(self, parameters):
        return {self.parameter: parameters[self.parameter]}

    def parameters(self, sizes, random):
        return sizes


@dataclass(frozen=True)
class Lengths:
    """Of a batch's sequences."""

    passes_longest: bool = False

    def sizes(self, parameters):
        lengths = parameters["lengths"]
        sizes = {"tokens": sum(lengths), "batch": len(lengths)}
        return sizes | {"longest": max(lengths)} if self.passes_longest else sizes

    def parameters(self, sizes, random):
        """Uneven lengths, or None if there are none of these sizes."""
        lengths = [sizes["longest"]] if self.passes_longest else []
        longest = sizes.get("longest", sizes["tokens"])
        left, count = sizes["tokens"] - sum(lengths), sizes["batch"] - len(lengths)
        if not count <= left <= count * longest:
            return None
        for later in reversed(range(count)):
            least, most = max(1, left - later * longest), min(longest, left - later)
            # Up to twice an even share, or the first few would take nearly all.
            lengths.append(random.randint(least, max(least, min(most, 2 * left // (later + 1)))))
            left -= lengths[-1]
        random.shuffle(lengths)
        return {"lengths": lengths}
