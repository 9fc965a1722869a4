"""The tools that read an image: two that a vision model answers, and OCR by RapidOCR."""

import asyncio
import functools
import importlib.metadata
import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from medcta.errors import InputError, ToolError, Unscored
from medcta.files import digest
from medcta.hosts import Reaching
from medcta.llms.spec import ModelSpec
from medcta.parallel import in_thread
from medcta.prompts import render
from medcta.settings import require
from medcta.tools.images import decode, encode, upload_for_model
from medcta.tools.specs import FIVE_TOOLS, Tool
from medcta.types import LLM, Image, Message, Request

Box = tuple[float, float, float, float]
_NUMBER = r"\s*(-?\d{1,9}(?:\.\d{1,20})?)\s*"
_BOX = re.compile(rf"[(\[]?{_NUMBER},{_NUMBER},{_NUMBER},{_NUMBER}[)\]]?")

VISION_TOOLS = ("ImageDescription", "RegionAttributeDescription")
MAX_ATTRIBUTE = 2000
# Some models' servers refuse an image with a side under 28 pixels, or of an extreme shape.
_MIN_SIDE, _MAX_ASPECT = 32, 20

MAX_SIDE = 2000
"""RapidOCR's own limit. Larger images are read at this size."""
_MAX_OCR_ASPECT = 4


def parse_box(value: Any) -> Box | None:
    """(x1, y1, x2, y2), from text or a list."""
    if match := _BOX.fullmatch(str(value).strip()[:300]):
        return float(match[1]), float(match[2]), float(match[3]), float(match[4])
    return None


def overlap(a: Box, b: Box) -> float:
    """Intersection over union."""
    shared = _area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))
    return shared / (_area(a) + _area(b) - shared) if shared else float(a == b)


def _area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def vision_tool(name: str, spec: ModelSpec, llm: LLM, prompts: Mapping[str, str]) -> Tool:
    decoding = asyncio.Semaphore(2)  # a large image takes hundreds of megabytes

    async def describe(prompt: str, prepare: Callable[[], Image]) -> str:
        async with decoding:
            image = await in_thread(prepare)
        reply = await llm.chat(Request((Message("user", prompt, (image,)),)))
        if reply.finish == "refusal":
            raise Unscored(f"vision model {spec.abbr} refused an image, or its content filter did")
        if text := reply.text.strip():
            return text
        if reply.finish in ("length", "context_overflow"):
            raise Unscored(f"vision model {spec.abbr} ran out of room; raise its max_tokens or its context")
        raise Unscored(f"vision model {spec.abbr} gave an empty reply; check its chat template")

    async def whole(image: bytes) -> str:
        return await describe(render(prompts[name]), functools.partial(upload_for_model, image))

    async def region(image: bytes, bbox: str, attribute: str) -> str:
        if len(attribute) > MAX_ATTRIBUTE:
            raise ToolError(f"attribute is longer than {MAX_ATTRIBUTE} characters; name it in a few words.")
        prompt = render(prompts[name], attribute=attribute.strip())
        return await describe(prompt, functools.partial(_crop, image, bbox))

    model = str(getattr(spec.provider, "path", spec.abbr)).rstrip("/").rpartition("/")[2]
    backend = f"{model} ({digest([spec.identity(), prompts[name]])[:6]})"
    return Tool(FIVE_TOOLS[name], whole if name == "ImageDescription" else region, backend)


def _crop(image: bytes, bbox: str) -> Image:
    import PIL.ImageOps

    picture = decode(image)
    width, height = picture.size
    # The agent cannot see the image, so every refusal tells it the size.
    advice = (
        f"Give (x1, y1, x2, y2) in pixels from the top left; the whole image is (0, 0, {width}, {height})."
    )
    if (box := parse_box(bbox)) is None:
        raise ToolError(f"bbox is not four numbers. {advice}")
    x1, y1, x2, y2 = map(round, box)
    if min(x1, y1, x2, y2) < 0 or max(x1, x2) > width or max(y1, y2) > height:
        raise ToolError(f"bbox reaches outside the image. {advice}")
    if x2 - x1 < 2 or y2 - y1 < 2:
        raise ToolError(f"bbox is empty: x2 must exceed x1, and y2 exceed y1, by 2 or more. {advice}")
    part = picture.crop((x1, y1, x2, y2))
    shortest = max(max(part.size) // _MAX_ASPECT, _MIN_SIDE)
    return encode(PIL.ImageOps.pad(part, (max(part.width, shortest), max(part.height, shortest))))


async def ocr_tool() -> Tool:
    require("tools", "rapidocr", "onnxruntime", purpose="OCR")
    with Reaching("download of the OCR models"):
        engine = await in_thread(_engine)
    one_at_a_time = asyncio.Lock()  # one reading takes several cores

    async def run(image: bytes) -> str:
        async with one_at_a_time:
            return await in_thread(lambda: _read(engine, image))

    return Tool(FIVE_TOOLS["OCR"], run, f"RapidOCR {importlib.metadata.version('rapidocr')}")


@functools.cache
def _engine() -> Any:
    try:
        from rapidocr import RapidOCR

        # With no number given, onnxruntime pins threads to cores that a Slurm job may not have.
        threads = {"EngineConfig.onnxruntime.intra_op_num_threads": min(os.cpu_count() or 1, 4)}
        return RapidOCR(params={"Global.log_level": "error", **threads})
    except ImportError as error:
        raise InputError(
            f"RapidOCR cannot be loaded: {error}. If a library of OpenCV's is missing, "
            "install opencv-python-headless in place of opencv-python"
        ) from error


def _read(engine: Any, image: bytes) -> str:
    import PIL.Image

    picture = decode(image)
    width, height = picture.size
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    scale = max(width, height) / max(picture.size)
    # The detector enlarges an image by its shorter side, which for a thin strip takes gigabytes.
    shortest = max(max(picture.size) // _MAX_OCR_ASPECT, 32)
    corner = picture.getpixel((picture.width - 1, picture.height - 1))
    page = PIL.Image.new("RGB", (max(picture.width, shortest), max(picture.height, shortest)), corner)
    page.paste(picture)
    found = engine(page)
    if not getattr(found, "txts", None):
        return ""
    lines = []
    for corners, text in zip(found.boxes, found.txts, strict=True):
        xs, ys = (corners * scale).clip(0, (width, height)).T
        lines.append(f"({int(min(xs))}, {int(min(ys))}, {math.ceil(max(xs))}, {math.ceil(max(ys))}) {text}")
    return "\n".join(lines)
