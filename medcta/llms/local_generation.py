"""The blocking half of `Local`: loading weights, and turning a request into tokens and back."""

import contextlib
import io
import json
import logging
import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jinja2
import PIL.Image
import torch
import transformers

from medcta.errors import Stopped, Unscored
from medcta.hosts import NO_DOWNLOAD, from_hub
from medcta.llms.turns import call_arguments
from medcta.settings import excerpt
from medcta.types import FunctionCall, Message, Reply, Request

if TYPE_CHECKING:
    from medcta.llms.local import Local

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Loaded:
    model: Any
    processor: Any
    """The tokenizer, or a vision model's processor around one."""
    sees_images: bool
    busy: threading.Lock = field(default_factory=threading.Lock)

    @property
    def tokenizer(self) -> Any:
        return self.processor.tokenizer if self.sees_images else self.processor


_loaded: dict[tuple[Any, ...], _Loaded] = {}
_loading = threading.Lock()


def generate(settings: "Local", request: Request, abandoned: threading.Event) -> Reply:
    key = (settings.source, settings.revision, settings.device, settings.dtype, settings.trust_remote_code)
    with _loading:
        if key not in _loaded:
            _loaded[key] = _load(settings)
    with _loaded[key].busy:
        if abandoned.is_set():
            raise Unscored("nobody waits for this reply any more")
        try:
            return _generate(_loaded[key], settings, request, abandoned)
        except torch.OutOfMemoryError as error:
            raise Unscored(f"{settings.path} ran out of memory on {_loaded[key].model.device}") from error


def _load(settings: "Local") -> _Loaded:
    with from_hub(f"download of {settings.path}") as offline:
        return _read(settings, offline)


def _read(settings: "Local", offline: bool) -> _Loaded:
    library: Any = transformers
    source = settings.source
    options = {"revision": settings.revision, "trust_remote_code": settings.trust_remote_code}
    options["local_files_only"] = offline
    on_cpu = settings.device == "cpu" or (settings.device == "auto" and not torch.accelerator.is_available())
    # Its bar of tensors would be drawn over the run's own. The hub's bars for downloads stay.
    library.logging.set_tqdm_hook(lambda bar, given, named: bar(*given, **named | {"disable": True}))
    try:
        config = library.AutoConfig.from_pretrained(source, **options)
        sees_images = type(config) in library.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        reader = library.AutoProcessor if sees_images else library.AutoTokenizer
        processor = reader.from_pretrained(source, **options)
        if not processor.chat_template:
            raise ValueError("it has no chat template; choose its instruction-tuned version")
        kind = library.AutoModelForImageTextToText if sees_images else library.AutoModelForCausalLM
        model, report = kind.from_pretrained(
            source,
            device_map=None if on_cpu else settings.device,
            # Most processors have no 16-bit arithmetic, and emulate it several times slower.
            dtype="float32" if on_cpu and settings.dtype == "auto" else settings.dtype,
            output_loading_info=True,
            **options,
        )
        if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers
            raise ValueError(f"its files lack {len(missing)} of the model's weights, such as {missing[0]}")
    except Exception as error:  # each file format and back end has errors of its own
        hint = f" ({NO_DOWNLOAD})" if offline and isinstance(error, OSError) else ""
        raise Stopped(f"cannot load {settings.path}{hint}: {excerpt(str(error), 500)}") from error
    log.info("%s is loaded on %s, in %s", settings.path, model.device, str(model.dtype).partition(".")[2])
    return _Loaded(model, processor, sees_images)


def _generate(loaded: _Loaded, settings: "Local", request: Request, abandoned: threading.Event) -> Reply:
    model, tokenizer = loaded.model, loaded.tokenizer
    tools = [{"type": "function", "function": f.model_dump()} for f in request.functions] or None
    layout = _reply_layout(loaded, settings, tools)
    inputs = _encode(loaded, settings, request, tools)
    prompt = inputs["input_ids"][0].tolist()
    context = settings.context_length or getattr(
        model.config.get_text_config(), "max_position_embeddings", tokenizer.model_max_length
    )
    if len(prompt) >= context:
        return Reply(finish="context_overflow")
    room = min(settings.max_tokens or context, context - len(prompt))
    opening = "<think>" if tokenizer.decode(prompt[-8:]).rstrip().endswith("<think>") else ""

    def read(tokens: Any) -> Reply:
        return Reply(content=opening + tokenizer.decode(tokens, skip_special_tokens=True))

    def met_stop(tokens: Any) -> bool:
        text = read(tokens).text if settings.stop else ""  # a stop string does not apply to thinking
        return any(stop in text for stop in settings.stop)

    def done(sequences: Any, *_: Any, **__: Any) -> Any:
        over = abandoned.is_set() or met_stop(sequences[0, len(prompt) :])
        return torch.full((len(sequences),), over, device=sequences.device)

    sampling: dict[str, Any] = {} if settings.temperature is None else {"do_sample": settings.temperature > 0}
    sampling |= {"temperature": settings.temperature} if settings.temperature else {}
    own = model.generation_config.eos_token_id
    # Fine-tuned models often name the end of a turn in the tokenizer alone.
    ends = [
        end for end in (*(own if isinstance(own, list) else [own]), tokenizer.eos_token_id) if end is not None
    ]
    options = {"eos_token_id": ends, "max_new_tokens": room, "max_length": None, **sampling}
    sequences = model.generate(
        **{name: _beside(model, value) for name, value in inputs.items()},
        **options | settings.generation_kwargs,
        stopping_criteria=[done],
    )
    tokens = sequences[0, len(prompt) :].tolist()
    reply = read(tokens)
    if layout:
        # A call that cannot be parsed stays in the reply as text, as it does behind a server.
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            reply = _parsed(tokenizer.parse_response(tokens, layout, prefix=prompt, tools=tools), request)
    finish = "stop" if tokens[-1] in ends or met_stop(tokens) else "length"
    return reply.model_copy(
        update={"finish": finish, "input_tokens": len(prompt), "output_tokens": len(tokens)}
    )


def _reply_layout(loaded: _Loaded, settings: "Local", tools: Any) -> Any:
    """How the model marks its thinking and its calls: transformers' `response_template`."""
    if not tools:
        return loaded.tokenizer.response_template
    from transformers.cli.serving.utils import get_response_template  # knows families that ship none

    layout = get_response_template(loaded.processor, loaded.model.config)
    if "tools" not in str(loaded.processor.chat_template):
        problem = "its chat template has no place for tools"
    elif not layout or "tool_calls" not in layout["fields"]:
        problem = "transformers does not know how it writes a call (its tokenizer has no response_template)"
    else:
        return layout
    raise Stopped(f"{settings.path} cannot call functions natively: {problem}. Use --agent react")


def _encode(loaded: _Loaded, settings: "Local", request: Request, tools: Any) -> Any:
    if not loaded.sees_images and any(message.images for message in request.messages):
        raise Stopped(f"{settings.path} is a text model, and cannot be shown an image")
    names = {call.id: call.name for message in request.messages for call in message.calls}
    options: dict[str, Any] = (
        {"processor_kwargs": dict(settings.processor_kwargs)}
        if loaded.sees_images
        else {"sanitize_control_tokens": True}  # an end-of-turn mark in an observation stays text
    )
    try:
        return loaded.processor.apply_chat_template(
            [_turn(message, names, loaded) for message in request.messages],
            tools=tools,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **options,
            **settings.chat_template_kwargs,
        )
    except jinja2.TemplateError as error:
        hint = (
            "; if it has no system role, set fold_system=True" if request.messages[0].role == "system" else ""
        )
        raise Unscored(f"the chat template of {settings.path} refuses the messages: {error}{hint}") from error


def _turn(message: Message, names: dict[str, str], loaded: _Loaded) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": message.role, "content": message.content}
    if loaded.sees_images:
        # Not every processor can sanitise, and an image's mark in the text would make it fail.
        text = message.content
        for mark in (
            *loaded.tokenizer.all_special_tokens,
            str(getattr(loaded.processor, "image_token", "<image>")),
        ):
            text = text.replace(mark, f"{mark[0]} {mark[1:]}")
        pictures = (PIL.Image.open(io.BytesIO(image.data)).convert("RGB") for image in message.images)
        images = [{"type": "image", "image": picture} for picture in pictures]
        turn["content"] = [*images, {"type": "text", "text": text}]
    if message.calls:
        turn["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": call_arguments(c)}}
            for c in message.calls
        ]
    if message.call_id:
        turn |= {"tool_call_id": message.call_id, "name": names[message.call_id]}
    return turn


def _beside(model: Any, value: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    return value.to(model.device, model.dtype if value.is_floating_point() else None)


def _parsed(message: dict[str, Any], request: Request) -> Reply:
    calls = []
    for index, call in enumerate(message.get("tool_calls") or ()):
        arguments = call["function"].get("arguments", {})
        calls.append(
            FunctionCall(
                id=f"c{len(request.messages):04}{index:04}",  # nine characters, for Mistral's template
                name=call["function"]["name"],
                arguments=arguments if isinstance(arguments, str) else json.dumps(arguments),
            )
        )
    return Reply(
        content=message.get("content") or "",
        reasoning=message.get("reasoning_content") or message.get("thinking") or "",
        calls=tuple(calls),
    )
