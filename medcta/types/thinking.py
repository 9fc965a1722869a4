"""Where thinking ends and the reply begins, in each model family's text.

The marks are those of vLLM's `vllm/reasoning/`, SGLang's `srt/parser/` and the models' own cards.
"""

import functools
import re

# A chat template may write the opening mark itself, so what precedes a lone closing mark is thinking too.
_MARKS = (
    ("<think>", "</think>"),  # DeepSeek, Qwen, GLM and most others
    ("<thinking>", "</thinking>"),  # Claude and Nova, when prompted
    ("<thought>", "</thought>"),  # EXAONE Deep, and Gemini's compatible endpoint
    ("<unused94>", "<unused95>"),  # MedGemma
    ("<|channel>", "<channel|>"),  # Gemma 4
    ("[THINK]", "[/THINK]"),  # Magistral, Ministral
    ("◁think▷", "◁/think▷"),  # Kimi-VL, Kimi-Dev
    ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),  # Kimi K3
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Command
    ("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    ("<|begin_of_thought|>", "<|end_of_thought|>"),  # OpenThinker, Sky-T1
    ("[unused16]", "[unused17]"),  # openPangu
    *((f"<{family}:think>", f"</{family}:think>") for family in ("seed", "mm", "ernie")),  # mm is MiniMax
    *((f"<ifm|think{pace}>", f"</ifm|think{pace}>") for pace in ("", "_fast", "_faster")),  # K2 Horizon
)
# These could be ordinary text. They count only if the reply begins with one, and closes it or is cut off.
_HEADINGS = (
    ("## Thinking", "## Final Response"),  # HuatuoGPT-o1
    ("Here is my thought process:", "Here is my response:"),  # Granite 3.2
    ("Here's my thought process:", "Here's my response:"),
    ("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),  # Apriel
    ("analysis", "assistantfinal"),  # gpt-oss, when the server drops its special tokens
    ("<reasoning>", "</reasoning>"),  # gpt-oss on Bedrock
    ("<|content_thinking|>", "<|end_message|>"),  # Inkling
    ("thought\n", "<channel|>"),  # Gemma 4, when the server drops the opening token
)
_ANY_MARK = re.compile("|".join(re.escape(mark) for pair in _MARKS for mark in pair))
# A reply may talk about a mark: in quotes, or an opening one between two words ("it has no <think> block").
_MENTION = re.compile(
    rf"""(?<=[\s(][`"'])(?:{_ANY_MARK.pattern})(?=[`"'](?!`))"""
    rf"|(?<=[a-z] )(?:{'|'.join(re.escape(opening) for opening, _ in _MARKS)})(?= [a-z])"
)
_MASK = "\ud800"
"""Put inside a mentioned mark while the real ones are looked for. No stored text holds this character."""
_PAIR_OF = {mark: pair for pair in _MARKS for mark in pair}
# What some families write around the reply itself.
_WRAPPERS = re.compile(
    r"<\|(?:(?:START|END)_(?:RESPONSE|TEXT)|(?:begin|end)_of_(?:solution|box))\|>|\[END FINAL RESPONSE\]"
    r"|<\|(?:open|close)\|>(?:response|message)<\|sep\|>|<\|message_model\|>|<\|content_text\|>"
    r"|<\|end_message\|>|<\|content_model_end_sampling\|>"
)
_WRAPPED_AFTER_THINKING = re.compile(r"<(answer|response)>(.*)</\1>\s*", re.S)  # Hunyuan, ERNIE

# gpt-oss and Muse write a series of messages, each with a header that names its channel or recipient.
_TO = r"(?: ?to=[\w.-]{1,128})"
_HEADER = re.compile(
    rf"(?:<\|start\|>)?(?:assistant)?{_TO}?(?:<\|channel\|>[^<]{{0,200}}){{0,2}}"
    r"(?:<\|constrain\|>[^<]{0,20})?<\|message\|>"
)
_BARE_HEADER = re.compile(
    r"assistant(?:(?:analysis|commentary)(?: to=)?|final| to=)"
    r"|\A\s*(?:(?:analysis|commentary)(?: to=|(?=[A-Z0-9]))|final(?=[A-Z{\[]))"
)
_END_OF_MESSAGE = re.compile(r"<\|(?:end|return|call|eom|eot)\|>")


@functools.lru_cache(64)  # the graders of one episode read each of its replies many times
def split_thinking(content: str, cut_off: bool = False) -> tuple[str, str]:
    """A model's text as (thinking, reply). Thinking that never ended leaves no reply."""
    thoughts, text = _channels(content)
    for opening, closing in _HEADINGS:
        if text.lstrip().startswith(opening) and (cut_off or closing in text):
            thought, _, text = text.lstrip().removeprefix(opening).partition(closing)
            thoughts, text = [*thoughts, thought], text.lstrip()
    if _ANY_MARK.search(text):
        text = _MENTION.sub(lambda mark: mark[0][0] + _MASK + mark[0][1:], text)
    for _ in _MARKS:
        if not (mark := _ANY_MARK.search(text)):
            break
        thought, text = _between(text, *_PAIR_OF[mark[0]])
        thoughts.append(thought.replace(_MASK, ""))
    text = text.replace(_MASK, "")
    if thoughts and (wrapped := _WRAPPED_AFTER_THINKING.fullmatch(text)):
        text = wrapped[2].strip()
    thinking = "\n".join(thought.strip() for thought in thoughts).strip()
    return thinking.removeprefix("thought\n"), _WRAPPERS.sub("", text)


def _between(text: str, opening: str, closing: str) -> tuple[str, str]:
    head, closed, tail = text.rpartition(closing)
    before, opened, inside = head.partition(opening)
    if not opened or closing in before:
        before, inside = "", head
    after, _, unfinished = tail.partition(opening)
    return f"{inside}\n{unfinished}", (before + after).lstrip() if closed else after


def _channels(content: str) -> tuple[list[str], str]:
    """The final channel is the reply. A call keeps its header, which `calls_in_text` reads."""
    if "<|message|>" in content:
        headers = list(_HEADER.finditer(content))
    elif "assistant" in content or content.lstrip().startswith(("analysis", "commentary", "final")):
        headers = list(_BARE_HEADER.finditer(content))
    else:
        headers = []
    if not headers:
        return [], content
    thoughts, said = [_END_OF_MESSAGE.sub("", content[: headers[0].start()]).removeprefix("analysis")], []
    for header, end in zip(headers, [*(h.start() for h in headers[1:]), len(content)], strict=True):
        body = _END_OF_MESSAGE.split(content[header.end() : end])[0]
        if "final" in header[0].partition("to=")[0] or "to=user" in header[0]:
            said.append(body.strip())
        elif "to=" in header[0] and "to=self" not in header[0]:
            said.append(header[0][header[0].index("to=") :] + body)
        else:
            thoughts.append(body)
    return thoughts, "\n".join(said)
