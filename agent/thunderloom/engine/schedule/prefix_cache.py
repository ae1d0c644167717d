"""The prefix cache's index: a tree of blocks, in which a shared prefix is stored once.

A model with sliding windows or recurrent layers can resume only where a state was saved too.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from thunderloom.engine.loop.step import Evict
from thunderloom.engine.schedule.state import common_prefix_length


@dataclass(eq=False)
class _Block:
    number: int
    tokens: tuple[int, ...]  # only a leaf may be short
    parent: "_Block | None"
    children: dict[tuple[int, ...], "_Block"] = field(default_factory=dict)
    states: dict[int, "_State"] = field(default_factory=dict)  # by offset in the block


@dataclass(eq=False)
class _State:
    number: int
    block: _Block
    offset: int
    is_anchor: bool


class PrefixMatch(NamedTuple):
    shared: int  # length of the longest prefix in common with the cache
    length: int = 0  # the part of that from which a request can resume
    blocks: tuple[int, ...] = ()
    state: int | None = None
    anchors: tuple[tuple[int, int], ...] = ()  # the first and last on the way: ids and positions


class PrefixCache:
    def __init__(self, block_tokens: int, needs_states: bool) -> None:
        self.block_count = self.state_count = 0
        self._size = block_tokens
        self._needs_states = needs_states
        self._root = _Block(-1, (), None)
        self._numbers = count()
        # Least recently used first. A block is always younger than its children and its states.
        self._ages: OrderedDict[_Block | _State, None] = OrderedDict()
        self._dropped: list[_Block | _State] = []

    def find(self, tokens: Sequence[int]) -> PrefixMatch:
        """Find the longest cached prefix of `tokens`, and mark it as recently used."""
        path = list(self._whole_blocks(tokens))
        ways = []  # each block on or beside the path, with its depth and how much of it matches
        for depth, parent in enumerate([self._root, *path]):
            run = tuple(tokens[depth * self._size : (depth + 1) * self._size])
            for held, child in parent.children.items():
                ways.append(
                    (depth, child, len(run) if held == run else common_prefix_length(held, run))
                )
        ends = [
            (depth * self._size + offset, depth, block, block.states.get(offset))
            for depth, block, matching in ways
            for offset in (block.states if self._needs_states else [matching])
            if 0 < offset <= matching
        ]
        shared = max((depth * self._size + matching for depth, _, matching in ways), default=0)
        if not ends:
            return PrefixMatch(shared)
        length, depth, block, state = max(ends, key=lambda end: end[0])
        used = [*path[:depth], block]
        on_the_way = (
            (each, depth * self._size + offset)
            for depth, block in enumerate(used if self._needs_states else ())
            for offset, each in sorted(block.states.items())
        )
        anchors = [(each, at) for each, at in on_the_way if each.is_anchor and at <= length]
        anchors = anchors[:1] + anchors[1:][-1:]
        self._touch(used, [state, *(each for each, _ in anchors)] if state else [])
        return PrefixMatch(
            shared,
            length,
            tuple(b.number for b in used),
            state.number if state else None,
            tuple((each.number, at) for each, at in anchors),
        )

    def keep(
        self, tokens: Sequence[int], states: Mapping[int, int], anchors: Collection[int] = ()
    ) -> tuple[int, tuple[int, ...]]:
        """Add `tokens` and `states` (by position). Return the new blocks' start and ids."""
        path = list(self._whole_blocks(tokens))
        start, new = len(path) * self._size, []
        for position in range(start, len(tokens), self._size):
            run = tuple(tokens[position : position + self._size])
            parent = path[-1] if path else self._root
            holder = next(
                (b for b in parent.children.values() if b.tokens[: len(run)] == run), None
            )
            path.append(holder or self._add(parent, run))
            new += [] if holder else [path[-1].number]
        for position, number in states.items():
            depth, offset = divmod(position - 1, self._size)
            self._attach(_State(number, path[depth], offset + 1, position in anchors))
        self._touch(path, [])
        return start, tuple(new)

    def evict_oldest(self) -> bool:
        """Return False if the cache is empty."""
        if self._ages:
            self._drop(next(iter(self._ages)))
            return True
        return False

    def take_back(self, states: Collection[int]) -> int | None:
        """If the item just evicted is one of these states, it is the caller's and stays stored."""
        last = self._dropped[-1]
        if isinstance(last, _State) and last.number in states:
            return self._dropped.pop().number
        return None

    def take_evictions(self) -> Evict | None:
        if not self._dropped:
            return None
        dropped, self._dropped = self._dropped, []
        return Evict(
            blocks=tuple(item.number for item in dropped if isinstance(item, _Block)),
            states=tuple(item.number for item in dropped if isinstance(item, _State)),
        )

    def _whole_blocks(self, tokens: Sequence[int]) -> Iterator[_Block]:
        block = self._root
        for start in range(0, len(tokens) - self._size + 1, self._size):
            if (child := block.children.get(tuple(tokens[start : start + self._size]))) is None:
                return
            yield (block := child)

    def _add(self, parent: _Block, run: tuple[int, ...]) -> _Block:
        """The new block replaces any partial block that is a prefix of it."""
        block = _Block(next(self._numbers), run, parent)
        for short in [b for b in parent.children.values() if run[: len(b.tokens)] == b.tokens]:
            block.states |= short.states
            self._drop(short)
        for state in block.states.values():
            state.block = block
        parent.children[run] = block
        self.block_count += 1
        return block

    def _attach(self, state: _State) -> None:
        if old := state.block.states.get(state.offset):
            state.is_anchor |= old.is_anchor
            self._drop(old)
        state.block.states[state.offset] = state
        self._ages[state] = None
        self.state_count += 1

    def _touch(self, path: Sequence[_Block], states: Sequence[_State]) -> None:
        oldest_first: list[_Block | _State] = [*states, *reversed(path)]
        for item in oldest_first:
            self._ages[item] = None
            self._ages.move_to_end(item)

    def _drop(self, item: _Block | _State) -> None:
        del self._ages[item]
        self._dropped.append(item)
        if isinstance(item, _State):
            del item.block.states[item.offset]
            self.state_count -= 1
        elif item.parent:
            del item.parent.children[item.tokens]
            self.block_count -= 1
