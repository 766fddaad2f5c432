"""The built-in agent: a model plans and edits, and the judge answers."""

from collections.abc import Callable

from hyperloom.agents.kernel.backends.agent.loop import Agent
from hyperloom.agents.kernel.backends.agent.relay import Relay
from hyperloom.agents.kernel.backends.agent.transcript import Live, Replayed, Transcript
from hyperloom.agents.kernel.backends.backend import Proposal
from hyperloom.agents.kernel.backends.task.bundle import Bundle, Generate
from hyperloom.errors import InputError
from hyperloom.llm import Llm, LlmError, Message
from hyperloom.settings import Settings


def prepare(settings: Settings) -> Generate:
    transcript_for = _transcripts(settings)

    def generate(bundle: Bundle) -> Proposal:
        if bundle.task.baseline.cases[0].case.callee.chain and not (bundle.start and bundle.workers.measured):
            return Proposal(finalist=None, notes=("It edits only a fused kernel that was timed and kept.",))
        return Agent(transcript_for(bundle), settings.agent_rounds).run()

    return generate


def _transcripts(settings: Settings) -> Callable[[Bundle], Transcript]:
    """Asks the model one word, so that a wrong key or name costs no GPU time."""
    replayed, replies = settings.agent_replay, settings.agent_replies
    if replayed and replies:
        raise InputError("give either --agent-replay or --agent-replies, not both")
    if replies:
        try:
            replies.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {replies}: {error.strerror}") from None
        return lambda bundle: Relay(bundle, replies)
    if replayed:
        if not any(replayed.glob("*/agent/exchanges/*.json")):
            raise InputError(f"the run {replayed.name} holds no reply of the agent's to replay")
        return lambda bundle: Replayed(bundle, replayed)
    try:
        greeting = Message(role="user", content="Answer with the one word OK.")
        Llm(settings.llm_model, settings.llm_timeout_s).complete([greeting], None)
    except LlmError as error:
        advice = {401: "OPENAI_API_KEY", 403: "OPENAI_API_KEY", 400: "--llm-model", 404: "--llm-model"}
        hint = f"; check {advice[error.status]} and OPENAI_BASE_URL" if error.status in advice else ""
        raise InputError(f"the agent has no model: {error}{hint}") from None
    llm = Llm(settings.llm_model, settings.reply_timeout_s)
    return lambda bundle: Live(bundle, llm, settings.agent_tokens)
