"""What `help` shows of results, which users get from calls and never make themselves."""

from __future__ import annotations

from inspect import Parameter, Signature


def made_by_calls[Result: type](kind: Result) -> Result:
    """Keep the constructor's fields, some of them private, out of the class's help."""
    own = Parameter("self", Parameter.POSITIONAL_ONLY)
    kind.__init__.__signature__ = Signature([own])  # type: ignore[misc]
    kind.__init__.__doc__ = "For gwmatch's own use."  # type: ignore[misc]
    return kind
