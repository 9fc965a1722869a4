"""Each model family's way of writing a tool call, as in vLLM's and SGLang's parsers."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medcta.llms.forms import MAX_CALLS, calls_in_text

ARGS = '{"image": "a.png", "k": 2}'
CALL = f'{{"name": "OCR", "arguments": {ARGS}}}'
PARAMETERS = CALL.replace("arguments", "parameters")
NAMED = '<{0}parameter name="image">a.png</{0}parameter>\n<{0}parameter name="k">2</{0}parameter>'
PAIRS = "<arg_key>image</arg_key>\n<arg_value>a.png</arg_value><arg_key>k</arg_key><arg_value>2</arg_value>"


def wide(text):
    """DeepSeek's marks, typed with plain characters."""
    return text.replace("|", "\uff5c").replace("~", "\u2581")


FORMS = {
    "hermes": f"Let me look.\n<tool_call>\n{CALL}\n</tool_call>",
    "hermes, not closed": f"<tool_call>{CALL}",
    "hermes, arguments as text": f"<tool_call>{json.dumps({'name': 'OCR', 'arguments': ARGS})}</tool_call>",
    "longcat": f"<longcat_tool_call>{CALL}</longcat_tool_call>",
    "jamba": f"<tool_calls>[{CALL}]</tool_calls>",
    "nemotron": f"<TOOLCALL>[{CALL}]</TOOLCALL>",
    "granite": f"<|tool_call|>[{CALL}]",
    "granite 20b": f"<function_call> {CALL}",
    "phi-4": f"functools[{CALL}]",
    "internlm": f"Sure.<|action_start|> <|plugin|>\n{PARAMETERS}<|action_end|>",
    "command": f'<|START_ACTION|>[{{"tool_call_id": "0", "tool_name": "OCR", "parameters": {ARGS}}}]',
    "apertus": f'<|tools_prefix|>[{{"OCR": {ARGS}}}]<|tools_suffix|>',
    "llama 3": f"<|python_tag|>{PARAMETERS}<|eom_id|>",
    "llama 3, bare": PARAMETERS,
    "llama 3.1": f"<function=OCR>{ARGS}</function>",
    "llama 4": '[OCR(image="a.png", k=2)]',
    "lfm2": "<|tool_call_start|>[OCR(image='a.png', k=2)]<|tool_call_end|>",
    "olmo 3": '<function_calls>OCR(image="a.png", k=2)</function_calls>',
    "gemma 3": '```tool_code\nOCR(image="a.png", k=2)\n```',
    "gemma 4": '<|tool_call>call:OCR{image:<|"|>a.png<|"|>,k:2}<tool_call|>',
    "functiongemma": "<start_function_call>call:OCR{image:<escape>a.png<escape>,k:2}<end_function_call>",
    "fenced": f"```json\n{CALL}\n```",
    "mistral": f"[TOOL_CALLS] [{CALL}]",
    "mistral, bare": f"[{CALL}]",
    "mistral 2025": f"[TOOL_CALLS]OCR[ARGS]{ARGS}",
    "mistral 2025, bare": f"OCR{ARGS}",
    "qwen3-coder": "<tool_call>\n<function=OCR>\n<parameter=image>\na.png\n</parameter>\n"
    "<parameter=k>\n2\n</parameter>\n</function>\n</tool_call>",
    "glm": f"<tool_call>OCR\n{PAIRS}</tool_call>",
    "hunyuan": f"<tool_calls><tool_call>OCR<tool_sep>\n{PAIRS}</tool_call></tool_calls>",
    "minimax": f'<minimax:tool_call><invoke name="OCR">{NAMED.format("")}</invoke></minimax:tool_call>',
    "step 3": f'<steptml:invoke name="OCR">{NAMED.format("steptml:")}</steptml:invoke>',
    "minicpm": '<function name="OCR"><param name="image"><![CDATA[a.png]]></param><param name="k">2</param>',
    "deepseek v3": wide(f"<|tool~call~begin|>function<|tool~sep|>OCR\n```json\n{ARGS}\n```<|tool~call~end|>"),
    "deepseek v3.1": wide(f"<|tool~calls~begin|><|tool~call~begin|>OCR<|tool~sep|>{ARGS}<|tool~call~end|>"),
    "deepseek v3.2": wide(f'<|DSML|function_calls><|DSML|invoke name="OCR">{NAMED.format("|DSML|")}'),
    "kimi k2": f"<|tool_call_begin|>functions.OCR:0<|tool_call_argument_begin|>{ARGS}<|tool_call_end|>",
    "kimi k3": '<|open|>call tool="OCR" index="1"<|sep|><|open|>argument key="image" type="string"<|sep|>'
    'a.png<|close|>argument<|sep|><|open|>argument key="k" type="number"<|sep|>2<|close|>argument<|sep|>',
    "gpt-oss": f"<|channel|>commentary to=functions.OCR <|constrain|>json<|message|>{ARGS}<|call|>",
    "gpt-oss, recipient first": f" to=functions.OCR<|channel|>commentary json<|message|>{ARGS}",
    "gpt-oss, bare": f"commentary to=functions.OCR json{ARGS}",
    "gpt-oss, bare and joined": f"to=functions.OCRcommentary json{ARGS}",
}


@pytest.mark.parametrize("family", FORMS)
def test_a_call_left_in_the_text_is_read(family):
    (call,) = calls_in_text(FORMS[family])
    assert (call.name, json.loads(call.arguments)) == ("OCR", {"image": "a.png", "k": 2})


@pytest.mark.parametrize("family", ["hermes", "qwen3-coder", "glm", "mistral 2025, bare", "llama 3, bare"])
def test_parallel_calls_have_ids_of_their_own(family):
    calls = calls_in_text(FORMS[family] * 2)
    assert [json.loads(call.arguments)["k"] for call in calls] == [2, 2]
    assert calls[0].id != calls[1].id


def test_a_broken_call_keeps_the_models_own_arguments():
    (call,) = calls_in_text('<tool_call>{"name": "OCR", "arguments": {"image": a.png}}</tool_call>')
    assert (call.name, call.arguments) == ("OCR", '{"image": a.png}}')


@pytest.mark.parametrize(
    "text",
    [
        "",
        "The lesion is a cyst.",
        'FINISH(["S1"])',
        "[2, 3]",
        '{"name": "Ada", "age": 3}',
        '{"reason": "fine", "score": 1}',
        f"A call would look like {CALL}, but I need none.",
        f"Action: OCR\nAction Input: {ARGS}",
        "I could use <tool_call> tags.",
        "[Na(135)]",
        'POST http://x/Observation\n{"name": "a"}',
    ],
)
def test_other_text_holds_no_call(text):
    assert calls_in_text(text) == ()


def test_a_model_that_repeats_itself_is_read_to_a_limit():
    assert len(calls_in_text(FORMS["hermes"] * 5000)) == MAX_CALLS


@given(st.lists(st.tuples(st.sampled_from(list(FORMS.values())), st.integers(0, 90), st.integers(0, 200))))
def test_pieces_of_calls_never_raise(pieces):
    for call in calls_in_text("".join(text[start:end] for text, start, end in pieces)):
        assert isinstance(call.arguments, str)
