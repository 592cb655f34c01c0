"""Variables in a workload's command lines and queries."""

import re
from collections.abc import Mapping

BRACES = re.compile(r"\{\{|\}\}|\{((?:[^{}]|\{\w+\})*)\}|[{}]")
# A name, and what str.format takes after one, as in {rows:05d}.
FIELD = re.compile(r"(?s)([^.\[!:]*).*")
NAME = re.compile(r"\s*[^\W\d][\w-]*\s*")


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
        name = FIELD.sub(r"\1", inside)
        if name in variables:
            try:
                return whole.format_map(variables)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise ValueError(f"cannot fill in {whole}: {error}") from error
        if NAME.fullmatch(name):
            raise ValueError(
                f"the variable {name!r} is not in scaled or fixed, which have "
                f"{', '.join(variables) or 'none'}. If you mean the braces, write {{{whole}}}"
            )
        return f"{{{expand(inside, variables)}}}"

    return BRACES.sub(replace, text)
