"""Read the instruction once for all questions, and a chat's earlier turns once for the next."""

from functools import lru_cache

from langchain_throw.config.presets import SMOL3
from langchain_throw.runtime.cache import KVTree, all_or_nothing
from langchain_throw.runtime.model import TreeModel
from langchain_throw.search.protocols import Question

# Preambles outlive their questions, so their memory is bounded.
_INSTRUCTIONS, _INSTRUCTION_TOKENS = 2, 1024
_CHAT_TOKENS = 4096
_DEFAULT = "system", SMOL3.system_prompt


class Preamble:
    """It is read in passes of its own, so its rounding is the same whichever question is first."""

    def __init__(self, ids: tuple[int, ...], base: Preamble | None = None) -> None:
        """What it has in common with `base` is copied, and not read again."""
        self.ids, self.tree = ids, KVTree()
        self._base, self._sequence = base, self.tree.add_sequence()

    @property
    def is_read(self) -> bool:
        return self.tree.size == len(self.ids)

    def shared_with(self, ids: tuple[int, ...]) -> int:
        pairs = enumerate(zip(self.ids, ids, strict=False))
        return next((at for at, (a, b) in pairs if a != b), min(len(self.ids), len(ids)))

    def read_on(self, model: TreeModel, count: int) -> bool:
        """Read up to `count` more tokens, and return whether that was all."""
        if base := self._base:
            if not base.read_on(model, count):
                return False
            self.tree.copy_from(base.tree, base.shared_with(self.ids))
            self._base = None
        if unread := self.ids[self.tree.size :]:
            with all_or_nothing([self._sequence]):
                model.forward([(self._sequence, unread[:count])])
        return self.is_read


class StoredPreamble(Preamble):
    """Kept on disk beside the model's weights, if those are, for the next process."""

    def read_on(self, model: TreeModel, count: int) -> bool:
        if self.is_read or not model.stored:
            return super().read_on(model, count)
        source = f"{model.config_json}{self.ids}"
        if not self.tree.size and (contents := model.stored.read_instruction(source)) is not None:
            self.tree.fill(contents)
        elif super().read_on(model, count):
            model.stored.write_instruction(source, self.tree.contents())
        return self.is_read


class Preambles:
    def __init__(self) -> None:
        self._instructions = lru_cache(_INSTRUCTIONS)(lambda kind, ids: kind(ids))
        self._chats: list[Preamble] = []

    def of_instruction(self, question: Question, ids: tuple[int, ...]) -> Preamble:
        """Only the default goes to disk, since a user's own text may be private."""
        is_default = question.messages[0] == _DEFAULT and question.template_arguments == "{}"
        kind = StoredPreamble if is_default else Preamble
        return self._instructions(kind, ids[:_INSTRUCTION_TOKENS])

    def of_chat(self, ids: tuple[int, ...], instruction: Preamble) -> Preamble:
        """The latest chats are kept, since a chat's next prompt begins with its last."""
        ids = ids[:_CHAT_TOKENS]
        bases = [instruction, *(chat for chat in self._chats if chat.is_read)]
        chat = Preamble(ids, max(bases, key=lambda base: base.shared_with(ids)))
        self._chats = [each for each in self._chats if each.shared_with(ids) < len(each.ids)]
        self._chats.append(chat)
        while sum(len(each.ids) for each in self._chats) > _CHAT_TOKENS:
            del self._chats[0]
        return chat
