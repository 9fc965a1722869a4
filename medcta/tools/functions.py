"""A user's Python function as a tool."""

import asyncio
import contextlib
import inspect
import json
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic_core import to_jsonable_python

from medcta.errors import Outage, ToolError, Unscored
from medcta.files import digest
from medcta.hosts import Reaching
from medcta.parallel import in_thread
from medcta.tools.faults import causes, tool_failure
from medcta.tools.images import decode
from medcta.tools.specs import Tool, with_images
from medcta.types import ToolSpec

_SCALARS: dict[Any, str] = {str: "text", int: "int", float: "float", bool: "bool"}
_REFUSALS = (ValueError, ArithmeticError, AssertionError)
"""What Python raises for a value that cannot be used."""
_DEFECTS = (TimeoutError, ImportError, MemoryError, SystemExit, NameError, AttributeError, TypeError)


def function_spec(function: Callable[..., Any]) -> ToolSpec:
    """Read from the name, docstring and annotations. Raises `ValueError` if they cannot make a tool."""
    return _read_function(function)[0]


def _read_function(function: Callable[..., Any]) -> tuple[ToolSpec, dict[str, TypeAdapter[Any]]]:
    """The tool, and a reader for each argument that is not an image."""
    import PIL.Image

    if (
        not inspect.isfunction(inspect.unwrap(getattr(function, "__func__", function)))
        or not function.__name__.isidentifier()
    ):
        raise ValueError(f"{function!r} is not a function written with def")
    try:
        parameters = inspect.signature(function, eval_str=True).parameters
    except NameError as error:
        raise ValueError(f"{function.__name__}: an annotation cannot be read: {error}") from error
    kinds, readers = {}, {}
    fields: dict[str, Any] = {}
    for name, p in parameters.items():
        kind, *notes = get_args(p.annotation) if get_origin(p.annotation) is Annotated else (p.annotation,)
        known = (_SCALARS | {PIL.Image.Image: "image"}).items()
        kinds[name] = next((word for cls, word in known if kind in (cls, cls | None)), "json")
        annotation: Any = str if kinds[name] == "image" else p.annotation
        if about := next((note for note in notes if isinstance(note, str)), None):
            annotation = Annotated[annotation, Field(description=about)]
        try:
            if kind is p.empty or p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
                raise TypeError(name)
            (reader := TypeAdapter(annotation)).json_schema()
        except (TypeError, PydanticUserError) as error:
            raise ValueError(
                f"{function.__name__}: {name} must be a named argument, annotated as PIL.Image.Image "
                "or with a type that JSON can hold, such as str, float, list[str] or a pydantic model"
            ) from error
        if kinds[name] != "image":
            readers[name] = reader
        default = ... if p.default is p.empty else to_jsonable_python(p.default, fallback=str)
        fields[f"field{len(fields)}"] = annotation, Field(default, alias=name)  # any name can be an alias
    arguments = create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)
    spec = ToolSpec.from_schema(
        function.__name__, inspect.getdoc(function) or "", arguments.model_json_schema()
    )
    inputs = tuple(p.model_copy(update={"type": kinds[p.name]}) for p in spec.inputs)
    images = [name for name, kind in kinds.items() if kind == "image"]
    return with_images(spec.model_copy(update={"inputs": inputs}), images), readers


def _read_argument(name: str, reader: TypeAdapter[Any], value: Any) -> Any:
    try:
        return reader.validate_python(value)
    except ValidationError as error:
        with contextlib.suppress(
            ValidationError
        ):  # a form, or a task that calls it text, sends a list as JSON
            return reader.validate_json(value)
        problem = error.errors()[0]
        raise ToolError(f"{'.'.join(map(str, (name, *problem['loc'])))}: {problem['msg']}.") from error


def _failure(error: BaseException, arguments: dict[str, Any]) -> Exception:
    if isinstance(error, ToolError | Unscored):
        return error
    if isinstance(error, _DEFECTS):
        return Unscored(repr(error))
    # The network's faults are among the first. The second is a service's error page, read as its reply.
    if isinstance(error, OSError) or (
        isinstance(error, json.JSONDecodeError) and error.doc not in arguments.values()
    ):
        return Outage(repr(error))
    return tool_failure(f"{type(error).__name__}: {error}", arguments, refuses=isinstance(error, _REFUSALS))


def function_tool(function: Callable[..., Any], timeout: float) -> Tool:
    spec, readers = _read_function(function)

    def call(arguments: dict[str, Any]) -> Any:
        values = {k: _read_argument(k, readers[k], v) for k, v in arguments.items() if k in readers}
        images = {k: None if v is None else decode(v) for k, v in arguments.items() if k not in readers}
        return function(**values, **images)

    async def run(**arguments: Any) -> Any:
        try:
            async with asyncio.timeout(timeout):
                with Reaching(f"tool {spec.name}"):
                    result = await in_thread(lambda: call(arguments))
                    result = await result if inspect.isawaitable(result) else result
        except (Exception, SystemExit) as error:
            raise _failure(causes(error)[0], arguments) from error
        return to_jsonable_python(result, fallback=str)

    source = ""
    with contextlib.suppress(OSError):
        source = inspect.getsource(function)
    return Tool(spec, run, f"Python function ({digest(source)[:6]})")
