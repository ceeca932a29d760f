"""How much of a model's context window each thing may take."""

from dataclasses import dataclass
from typing import ClassVar

from msgspec.structs import replace

from dispatch import attachments
from dispatch.agents import Agent
from dispatch.providers import registry
from dispatch.providers.base import Provider, ProviderError
from ledger.journal import Journal
from ledger.messages import Attachment, Message
from ledger.request import BYTES_PER_TOKEN

# For an agent that has no model.
_ASSUMED_TOKENS = 120_000
_MAX_RESULT_BYTES = 50_000


@dataclass(frozen=True, slots=True)
class Window:
    # The tokens that a request may hold, with room left for the reply.
    tokens: int
    # An excerpt's note alone is about this many characters.
    SMALL_RESULT: ClassVar[int] = 200

    @classmethod
    def of(cls, agent: Agent | None) -> "Window":
        try:
            return cls.of_provider(registry.resolve(agent.model if agent else "default"))
        except ProviderError:
            return cls(_ASSUMED_TOKENS)

    @classmethod
    def of_provider(cls, provider: Provider) -> "Window":
        return cls(provider.context_window - provider.max_output_tokens)

    @property
    def compact_at(self) -> int:
        """Short of the limit, since the newest messages are only estimated."""
        return self.tokens * 3 // 4

    @property
    def turn_tokens(self) -> int:
        """For one turn's results or one message's files, and for the turns kept by compaction."""
        return self.tokens // 4

    @property
    def summary_bytes(self) -> int:
        return self.tokens // 8 * BYTES_PER_TOKEN

    def result_bytes(self, calls: int) -> int:
        share = self.turn_tokens * BYTES_PER_TOKEN // calls
        return max(min(share, _MAX_RESULT_BYTES), self.SMALL_RESULT)

    @staticmethod
    def fit(result: Message, size: int, reader: str, journal: Journal) -> Message:
        """Keep an oversized result whole as a file, and show the model its start."""
        name = f"result-{result.call_id}.txt"
        excerpt = attachments.excerpt_of(result.text, name, size, reader)
        if excerpt is result.text:
            return result
        whole = Attachment(name, journal.store(result.text.encode(), attachments.TEXT))
        return replace(result, text=excerpt, whole=whole)
