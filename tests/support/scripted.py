"""Plugins whose answers a test dictates."""

from kubesched import Plugin
from kubesched.framework.plugin import METHODS


def scripted(name, calls=None, **answers):
    """A plugin with one method per keyword. An answer is a value, an exception to raise, or a
    function of the method's arguments. Each call adds "Name.method" to `calls`."""

    def method(method_name, answer):
        def call(self, *arguments):
            if calls is not None:
                calls.append(f"{name}.{method_name}")
            if isinstance(answer, BaseException):
                raise answer
            return answer(self, *arguments) if callable(answer) else answer

        parameters = ", ".join(("self", *METHODS[method_name]))
        return eval(f"lambda {parameters}: call({parameters})", {"call": call})

    return type(name, (Plugin,), {key: method(key, answer) for key, answer in answers.items()})


def in_turn(*answers):
    """Gives each answer once, and None after that."""
    remaining = iter(answers)
    return lambda *arguments: next(remaining, None)
