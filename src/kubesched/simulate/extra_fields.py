"""Reads fields that the scheduler's classes leave out, and that loading so has not checked."""

from typing import TypeVar

import msgspec

from kubesched.objects import InputError, Object

T = TypeVar("T", bound=Object)


def read_as(view: type[T], obj: Object) -> T:
    try:
        return view.from_json(obj.to_json())
    except msgspec.ValidationError as error:
        raise InputError(f"{obj.KIND.name} {obj.key}: {error}. Correct that field.") from error
