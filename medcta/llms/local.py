"""A text or vision model that runs in this process, through transformers."""

import threading
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveInt

from medcta.errors import InputError
from medcta.files import anchored
from medcta.hosts import NO_DOWNLOAD, from_hub
from medcta.llms.provider import Provider
from medcta.llms.turns import schema_in_words
from medcta.parallel import in_thread
from medcta.settings import excerpt, require
from medcta.types import Reply, Request


class Local(Provider):
    """`path` is a Hugging Face id or a folder."""

    revision: str | None = None
    device: str = Field(default="auto", pattern=r"^(auto|cpu|(cuda|mps|xpu)(:\d{1,3})?)$")
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    trust_remote_code: bool = False
    context_length: PositiveInt | None = None
    """In tokens, in place of the one in the model's own config."""
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    processor_kwargs: dict[str, Any] = Field(default_factory=dict)
    generation_kwargs: dict[str, Any] = Field(default_factory=dict)

    may_change: ClassVar[frozenset[str]] = frozenset({"device"})
    default_concurrency: ClassVar[int] = 1

    identity_keys = (
        "revision",
        "device",
        "dtype",
        "trust_remote_code",
        "context_length",
        "chat_template_kwargs",
        "processor_kwargs",
        "generation_kwargs",
    )

    @property
    def address(self) -> str:
        """Models on one device take turns, since side by side they would only slow each other."""
        return f"local:{self.device}"

    @property
    def source(self) -> str:
        folder = anchored(self.path)
        return str(folder.resolve()) if folder.is_dir() else self.path

    def check(self) -> None:
        """The weights are not fetched here, so that a dry run stays small."""
        require("local", "torch", "transformers", "accelerate", purpose="a local model")
        if Path(self.source).is_dir():
            if not (Path(self.source) / "config.json").is_file():
                raise InputError(f"{self.source} has no config.json, so it is not a transformers model")
            return
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        try:
            if not isinstance(try_to_load_from_cache(self.path, "config.json", revision=self.revision), str):
                with from_hub(f"download of {self.path}") as offline:
                    if offline:
                        raise ValueError(f"{NO_DOWNLOAD}: run `hf download {self.path}` first")
                    hf_hub_download(self.path, "config.json", revision=self.revision)
        except Exception as error:  # the hub's client passes on its HTTP library's errors too
            raise InputError(
                f"{self.path!r} is neither a folder nor a model that Hugging Face gives us "
                f"(a gated one needs HF_TOKEN): {excerpt(str(error), 300)}"
            ) from error

    def prepare(self, request: Request) -> Request:
        return schema_in_words(request)

    async def chat(self, request: Request) -> Reply:
        abandoned = threading.Event()

        def answer() -> Reply:
            from medcta.llms.local_generation import generate  # seconds of imports, kept off the event loop

            return generate(self, request, abandoned)

        try:
            return await in_thread(answer)
        finally:
            abandoned.set()  # after a timeout or Ctrl-C, the thread stops at its next token
