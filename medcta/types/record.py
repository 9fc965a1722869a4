"""The base class of all stored data."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable data that is stored as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)
