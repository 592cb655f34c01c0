"""Variables in a workload's command lines and queries."""

import re
from collections.abc import Mapping

BRACES = re.compile(r"\{\{|\}\}|\{((?:[^{}]|\{\w+\})*)\}|[{}]")
# What looks like a variable. Passing {rows:05d} or { rows } on as text would hide a mistake.
NAME = re.compile(r"(?s)\s*[^\W\d][\w-]*\s*([.\[!:].*)?")


def expand(text: str, variables: Mapping[str, object]) -> str:
    """Fill in {name}, and halve doubled braces. Others, as in '{1,2}', stay as they are.

    Raise ValueError where that would be a guess.
    """

    def replace(match: re.Match[str]) -> str:
        whole, inside = match[0], match[1]
        if whole in ("{{", "}}"):
            return whole[0]
        if inside is None:
            raise ValueError(f"write every brace doubled, as in {{{{ and }}}}, in {text!r}")
        if inside in variables:
            return str(variables[inside])
        if NAME.fullmatch(inside):
            raise ValueError(
                f"the variable {inside!r} is not in scaled or fixed, which have "
                f"{', '.join(variables) or 'none'}. If you mean the braces, write {{{whole}}}"
            )
        return f"{{{expand(inside, variables)}}}"

    return BRACES.sub(replace, text)
