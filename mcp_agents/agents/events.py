"""What an agent reports while it works. Each event except `Retrying` shows that it is alive."""

from typing import Literal

from msgspec import Struct

Decision = Literal["accept", "acceptForSession", "decline", "cancel"]
Answers = dict[str, list[str]]  # The keys are the ids of questions.


class Option(Struct):
    label: str
    description: str = ""


class Question(Struct, omit_defaults=True):
    id: str
    header: str
    question: str
    options: list[Option] | None = None


class Interaction(Struct, frozen=True, kw_only=True):
    """An approval that the agent needs or, if it has `questions`, answers."""

    kind: Literal["command_approval", "file_change_approval", "user_input"]
    turn_id: str | None = None
    subject: str = ""  # The command, or the paths of an edit.
    reason: str = ""  # The agent's own words.
    patch: str = ""
    leaves_sandbox: bool = True
    questions: list[Question] | None = None
    pauses_agent: bool = True  # An agent may also ask in passing, and work on.


class Usage(Struct, frozen=True, rename="camel", omit_defaults=True, kw_only=True):
    """What this turn has cost. Cached tokens are a part of the input."""

    input_tokens: int
    cached_input_tokens: int
    output_tokens: int
    reasoning_output_tokens: int | None = None
    total_tokens: int
    cost_usd: float | None = None


class Alive(Struct, frozen=True):
    """The agent did something that needs no report. Emit `ALIVE`, which costs no allocation."""


class Accepted(Struct, frozen=True):
    """The agent has taken the prompt. A new thread that never gets here is forgotten."""


class Configured(Struct, frozen=True, kw_only=True):
    """What the turn really runs with. None leaves a value as an earlier event gave it."""

    model: str | None = None
    effort: str | None = None
    network: bool | list[str] | None = None  # A list has the only domains that commands reach.


class Phase(Struct, frozen=True):
    """A label such as "thinking". It is public, so it has no prompt, command, path or reasoning."""

    label: str


class StepStarted(Struct, frozen=True):
    """A command, an edit or a tool call has begun. The turn is not idle until it has ended."""

    id: str
    label: str  # As for `Phase`, such as "running command 3".
    command: str = ""  # Only the user's own terminal shows it.


class StepEnded(Struct, frozen=True):
    id: str


class Remark(Struct, frozen=True):
    """Something that the agent said to its caller along the way."""

    text: str


class Partial(Struct, frozen=True):
    """The answer so far, which replaces any earlier one. The caller gets it if the turn fails."""

    text: str


class Retrying(Struct, frozen=True):
    """The agent cannot reach its model and tries again. A timeout then names this cause."""

    cause: str
    resets_at: str | None = None  # In ISO 8601.


class Restarted(Struct, frozen=True):
    """The agent's program was started again, after an attempt that provably did nothing."""


class Spent(Struct, frozen=True):
    usage: Usage  # It is the turn's total so far.


class Unanswered(Struct, frozen=True):
    """All questions that the agent asked in passing and that nobody has answered."""

    questions: list[Question]


class Warned(Struct, frozen=True):
    text: str


Event = (
    Alive
    | Accepted
    | Configured
    | Phase
    | StepStarted
    | StepEnded
    | Remark
    | Partial
    | Retrying
    | Restarted
    | Spent
    | Unanswered
    | Warned
)
ALIVE = Alive()
