"""What the sections of a configuration are made of."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidatorFunctionWrapHandler,
    field_validator,
)
from pydantic_core import PydanticCustomError

Count = Annotated[int, Field(ge=1, le=10**15)]
Rate = Annotated[float, Field(ge=1e-6, le=1e6)]
Weight = Annotated[float, Field(ge=0, le=1e15)]
Code = Annotated[
    str | Callable[..., Any],
    PlainSerializer(lambda code: code if isinstance(code, str) else python_object_name(code)),
]
"""A name such as "file.py:function" or "module:function" or, from Python, the object itself."""


def python_object_name(code: Any) -> str:
    """Stands in a journal for an object that was passed from Python, and cannot be loaded again by name."""
    return f"<{getattr(code, '__qualname__', type(code).__qualname__)}>"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _a_flag_is_no_number(cls, given: Any, check: ValidatorFunctionWrapHandler) -> Any:
        """Otherwise `exploration_bonus = true` would quietly mean 1."""
        value = check(given)
        if isinstance(given, bool) and type(value) in (int, float):
            raise PydanticCustomError("number_type", "Input should be a number")
        return value
