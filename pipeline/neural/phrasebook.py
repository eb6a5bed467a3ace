"""Guesses how a text goes on, from texts like it.

One pass of a language model checks several tokens in about the time that it writes one, since most of that time goes
in reading its weights. Reports are formulaic, so most guesses hold. The model still chooses every token.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

CONTEXT_TOKENS = 4
LONGEST_GUESS = 9


class Phrasebook:
    def __init__(self, texts: Iterable[Sequence[int]] = ()) -> None:
        counts: dict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
        for ids in texts:
            for place, token in enumerate(ids):
                for context in _contexts(ids[max(0, place - CONTEXT_TOKENS) : place]):
                    counts[context][token] += 1
        self._next = {context: following.most_common(1)[0][0] for context, following in counts.items()}

    def guess(self, ids: Sequence[int], most: int) -> list[int]:
        """The tokens that are likeliest to follow `ids`, as far as any are known."""
        longer = list(ids)
        for _ in range(min(most, LONGEST_GUESS)):
            known = [self._next[context] for context in _contexts(longer) if context in self._next]
            if not known:
                break
            longer.append(known[0])
        return longer[len(ids) :]


def confirmed(guess: Sequence[int], chosen: Sequence[int]) -> list[int]:
    """`chosen` is the model's token before the guess and after each of its tokens. It holds up to the first miss."""
    right = next((place for place, token in enumerate(guess) if token != chosen[place]), len(guess))
    return list(chosen[: right + 1])


def _contexts(ids: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """The longest first. Only the start of a text has an empty one."""
    if not ids:
        yield ()
    for length in range(min(len(ids), CONTEXT_TOKENS), 0, -1):
        yield tuple(ids[-length:])
