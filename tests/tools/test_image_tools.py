"""OCR and the two description tools, over HTTP."""

import re
from pathlib import Path

import numpy
import PIL.Image
import pytest

from medcta.errors import ToolError, Unscored
from medcta.tools.image_tools import overlap, parse_box
from tests.support.medcta_scripts import endpoint
from tests.support.servers import completion, failure
from tests.tools.support import BLUE, RED, call, lettered, saved, shown, two_halves


def read_one_line(path):
    box, text = re.fullmatch(r"(\(\d+, \d+, \d+, \d+\)) (.*)", call("OCR", image=path)).groups()
    return parse_box(box), text


def ink(picture):
    return picture.convert("L").point(lambda level: 255 - level).getbbox()


def test_ocr_reads_a_rotated_sixteen_bit_scan_with_upright_boxes():
    page = lettered("Sodium 139 mmol/L")
    deep = numpy.array(page.convert("L").rotate(90, expand=True), dtype="uint16") * 12 + 900
    box, text = read_one_line(saved(PIL.Image.fromarray(deep), "scan.tif", tiffinfo={274: 6}))
    assert text == "Sodium 139 mmol/L"
    assert overlap(box, ink(page)) > 0.5


def test_ocr_boxes_are_in_the_pixels_of_a_wide_strip():
    page = lettered("Creatinine 88 umol/L", size=(2400, 60), at=(2000, 10))
    box, text = read_one_line(saved(page))
    assert text == "Creatinine 88 umol/L"
    assert overlap(box, ink(page)) > 0.4


def test_ocr_of_a_blank_image_is_empty():
    assert call("OCR", image=saved(PIL.Image.new("RGB", (1, 1), "white"))) == ""


def test_an_unreadable_image_is_not_the_agents_fault():
    Path("a.png").write_text("no image")
    with pytest.raises(Unscored, match=r"OCR: a\.png: is not an image"):
        call("OCR", image=Path("a.png"))


@pytest.fixture
def eye(serve):
    server = serve(lambda body: "<think>Hm.</think> A flag.")
    server.setting = dict(vision=endpoint("eye", server.url))
    return server


def describe_region(eye, bbox, attribute="colour"):
    image = saved(two_halves(), "a.bmp")
    return call("RegionAttributeDescription", eye.setting, image=image, bbox=bbox, attribute=attribute)


def test_the_whole_image_is_described_with_a_replaceable_prompt(eye):
    setting = eye.setting | dict(prompts=dict(ImageDescription="What is this?"))
    assert call("ImageDescription", setting, image=saved(two_halves(), "a.tif")) == "A flag."
    prompt, picture = shown(eye.requests[0])
    assert (prompt, picture.tobytes()) == ("What is this?", two_halves().tobytes())


@pytest.mark.parametrize(
    ("bbox", "size", "colour"),
    [
        ("(100, 0, 200, 100)", (100, 100), BLUE),
        ("[10.2,20,70,60]", (60, 40), RED),
        ("0,0,4,4", (32, 32), RED),
    ],
)
def test_the_model_sees_only_the_region(eye, bbox, size, colour):
    assert describe_region(eye, bbox, "couleur {{ é }}") == "A flag."
    prompt, picture = shown(eye.requests[0])
    assert prompt.endswith("couleur {{ é }}")
    assert (picture.size, picture.getcolors()) == (size, [(size[0] * size[1], colour)])


@pytest.mark.parametrize(
    ("bbox", "cause"),
    [
        ("the upper left", "not four numbers"),
        ("(1, 2, 3)", "not four numbers"),
        ("(0, 0, 201, 100)", "outside"),
        ("(-5, 0, 20, 20)", "outside"),
        ("(300, 300, 400, 400)", "outside"),
        ("(50, 50, 10, 10)", "empty"),
        ("(0.1, 0.1, 0.9, 0.9)", "empty"),
    ],
)
def test_a_bad_box_is_told_the_images_size(eye, bbox, cause):
    with pytest.raises(ToolError, match=rf"{cause}.*in pixels.*\(0, 0, 200, 100\)"):
        describe_region(eye, bbox)
    assert not eye.requests


def test_a_vision_outage_is_retried_once_over_and_is_no_observation(eye, quick_retries):
    eye.script = lambda body: failure(503)
    with pytest.raises(Unscored, match="503"):
        describe_region(eye, "(0, 0, 50, 50)")
    assert len(eye.requests) == 5


def test_a_reply_with_no_description(eye):
    eye.script = lambda body: completion(None)
    with pytest.raises(Unscored, match="empty reply"):
        describe_region(eye, "(0, 0, 50, 50)")
    eye.script = lambda body: completion(None, finish="content_filter")
    with pytest.raises(Unscored, match="content filter"):
        describe_region(eye, "(0, 0, 50, 50)")
    eye.script = lambda body: completion("<think>Let me", finish="length")
    with pytest.raises(Unscored, match="max_tokens"):
        describe_region(eye, "(0, 0, 50, 50)")


@pytest.mark.slow
def test_smolvlm_describes_a_crop():
    vision = dict(
        type="medcta.llms.Local",
        path="HuggingFaceTB/SmolVLM-256M-Instruct",
        max_tokens=12,
        processor_kwargs=dict(do_image_splitting=False),
    )
    setting = dict(vision=vision, prompts=dict(RegionAttributeDescription="What {{ attribute }} is this?"))
    image = saved(two_halves(), "a.tif")
    said = call(
        "RegionAttributeDescription", setting, image=image, bbox="(110, 10, 190, 90)", attribute="color"
    )
    assert "blue" in said.lower()
    assert not re.search(r"\bred\b", said.lower())
