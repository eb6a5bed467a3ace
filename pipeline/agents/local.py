"""Agents in this process, on any Hugging Face causal language model."""

from collections.abc import Sequence
from itertools import takewhile
from time import monotonic

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from pipeline.agents.chat import OUT_OF_TIME, Chat, NoAnswer
from pipeline.agents.decoding import Ids, Limits, PackedDecoder, PaddedDecoder
from pipeline.agents.prompts import is_spent

NEXT_TURN = "\nUser:"
"""A model with no chat template continues a transcript, and would go on to write the next request too."""


class LocalBackend:
    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, max_prompt_tokens: int) -> None:
        self._tokenizer, self._max_prompt_tokens = tokenizer, max_prompt_tokens
        self._context: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        ends = model.generation_config.eos_token_id
        self._ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        packs = PackedDecoder.suits(model)
        self._decoder = PackedDecoder(model) if packs else PaddedDecoder(model, tokenizer.eos_token_id)

    def answer(self, chats: Sequence[Chat], *, shared: Chat, max_tokens: int, seconds: float) -> list[str | NoAnswer]:
        """A prompt that is too long is left out, never cut, since its facts come last."""
        limits = Limits(self.is_whole, max_tokens, monotonic() + seconds)
        prompts = [self.encode(chat) for chat in chats]
        refusals = [self._refusal(prompt, max_tokens) for prompt in prompts]
        fitting = [prompt for prompt, refusal in zip(prompts, refusals, strict=True) if not refusal]
        prefix = _common_start([self.encode(shared), *(prompt[:-1] for prompt in fitting)])
        try:
            decoded = self._decoder.decode(prefix, fitting, limits) if fitting else []
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            return [NoAnswer(f"the language model failed: {cause}")] * len(chats)
        answers = (self.text_of(ids) if limits.is_over(ids) else OUT_OF_TIME for ids in decoded)
        return [refusal or next(answers) for refusal in refusals]

    def encode(self, chat: Chat) -> Ids:
        if has_template := bool(self._tokenizer.chat_template):
            # The prompt asks for its own short reasoning. A model's thinking mode would use up the answer's tokens.
            text = self._tokenizer.apply_chat_template(
                [{"role": each["role"], "content": each["content"]} for each in chat],
                add_generation_prompt=True,
                tokenize=False,
                enable_thinking=False,
            )
        else:
            text = "".join(f"{each['role'].title()}: {each['content']}\n" for each in chat) + "Assistant:"
        return list(self._tokenizer.encode(str(text), add_special_tokens=not has_template, verbose=False))

    def text_of(self, answer: Ids) -> str:
        ids = [token for token in answer if token not in self._ends]
        return str(self._tokenizer.decode(ids, skip_special_tokens=True)).partition(NEXT_TURN)[0].strip()

    def is_whole(self, answer: Ids) -> bool:
        text = str(self._tokenizer.decode(answer))
        return answer[-1] in self._ends or NEXT_TURN in text or is_spent(text)

    def _refusal(self, prompt: Ids, max_tokens: int) -> NoAnswer | None:
        if len(prompt) > self._max_prompt_tokens:
            return NoAnswer("the prompt is longer than agents.max_prompt_tokens")
        if self._context and len(prompt) + max_tokens > self._context:
            return NoAnswer(f"the prompt and agents.max_answer_tokens exceed the model's {self._context} tokens")
        return None


def _common_start(sequences: Sequence[Ids]) -> Ids:
    return [ids[0] for ids in takewhile(lambda ids: len(set(ids)) == 1, zip(*sequences, strict=False))]
