"""Find the components that a model's stored warnings mention, and follow them to new numbers."""

import re

from daskem.kernels.arrays import Array

# As `format_components` lists them, or in brackets, as a user's own family may.
_NUMBERS = r"\d+(?:, \d+)*(?: and \d+(?![\d,]* more))?|\[[\d, ]+\]"
# The first alternative passes over a column's name in quotes, which may look like the second.
_MENTION = re.compile(rf"(?<!\w)'[^']*'|\b(?:[Cc]omponent|Centre)s? (?P<numbers>{_NUMBERS})")


def mentioned_components(finding: str) -> set[int]:
    """Return the numbers of the components that a finding mentions."""
    numbers = " ".join(mention["numbers"] or "" for mention in _MENTION.finditer(finding))
    return set(map(int, re.findall(r"\d+", numbers)))


def renumber(finding: str, order: Array) -> str:
    """Return a finding in the numbers of the model whose component i was `order[i]`."""
    new_numbers = {str(old): str(new) for new, old in enumerate(order.tolist())}

    def in_new_numbers(mention: re.Match[str]) -> str:
        """Return a mention of components with their new numbers, and a name as it is."""
        if mention["numbers"] is None:
            return mention[0]
        return re.sub(r"\d+", lambda old: new_numbers.get(old[0], old[0]), mention[0])

    return _MENTION.sub(in_new_numbers, finding)
