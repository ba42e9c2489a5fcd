"""Turns text into a syntax tree, or into an error that says where and what was expected."""

from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal, cast

from lark import Lark, ParseTree, Token, Tree, UnexpectedInput

from ..errors import InvalidQuery, did_you_mean, quoted
from ..query import Operator

# This bounds our recursion. The checker has a lower limit, which redundant brackets do not count towards.
MAX_BRACKET_DEPTH = 50


ORDERINGS = {"<": Operator.LT, "<=": Operator.LTE, ">": Operator.GT, ">=": Operator.GTE}

_KEYWORDS = "IN BETWEEN IS STARTS_WITH ENDS_WITH CONTAINS MATCHES NOT NULL EMPTY ASC DESC AND OR"
# By a terminal's name without its prefix, in the order that a message lists them.
_EXPECTATIONS = {
    **dict.fromkeys(("NAME", "QUOTED_KEY"), "a name"),
    **dict.fromkeys(("STRING", "WORD"), "a value"),
    "OPERATOR": "a comparison such as =",
    **{keyword: keyword for keyword in _KEYWORDS.split()},
    "ORDER_BY": "ORDER BY",
    "OPEN": "an opening bracket",
    "COMMA": "a comma",
    "CLOSE": "a closing bracket",
    "$END": "the end of the query",
}


def mistake(at: Token | int | None, complaint: str, field: str = "query") -> InvalidQuery:
    """`at` is None for a part of a query that was not given as text."""
    position = at.start_pos if isinstance(at, Token) else at
    if position is None:
        return InvalidQuery(complaint, field=field)
    return InvalidQuery(
        f"The query is invalid at position {position}. {complaint}", position=position, field=field
    )


# A request reads its text again for each shard and for its count. The longest text's tree takes megabytes.
@lru_cache(maxsize=16)
def syntax_tree(text: str, start: Literal["full", "strict"]) -> ParseTree:
    parser = _parser().parse_interactive(text, start=start)  # pyright: ignore[reportUnknownMemberType]
    depth = 0
    try:
        for token in parser.iter_parse():
            depth += (token.type == "OPEN") - (token.type == "CLOSE")
            if depth > MAX_BRACKET_DEPTH:
                raise mistake(token, f"Brackets nest at most {MAX_BRACKET_DEPTH} levels deep.")
            if depth < 0:
                raise mistake(token, "This bracket was never opened.")
    except UnexpectedInput as error:
        raise _unexpected(text, error.pos_in_stream or 0, cast(set[str], parser.accepts())) from None
    try:
        return cast(ParseTree, parser.feed_eof())  # pyright: ignore[reportUnknownMemberType]
    except UnexpectedInput:
        raise _unexpected(text, len(text), cast(set[str], parser.accepts())) from None


def tokens(tree: ParseTree, *types: str) -> list[Token]:
    """A node's own tokens: those of the given types, or all."""
    own = (child for child in tree.children if isinstance(child, Token))
    return [token for token in own if not types or token.type in types]


def subtrees(tree: ParseTree) -> Iterator[ParseTree]:
    return (child for child in tree.children if isinstance(child, Tree))


@cache
def _parser() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", start=["full", "strict"], maybe_placeholders=False)


def _unexpected(text: str, position: int, terminals: set[str]) -> InvalidQuery:
    acceptable = {terminal.removeprefix("_").removeprefix("STRICT_") for terminal in terminals}
    if "TEXT" in acceptable:  # a strict literal takes in almost anything, and is refused later
        acceptable &= {"STRING", "CLOSE", "$END"}
    expected = list(dict.fromkeys(phrase for name, phrase in _EXPECTATIONS.items() if name in acceptable))
    choices = " or ".join(filter(None, (", ".join(expected[:-1]), expected[-1])))
    words = text[position:].split(maxsplit=2)[:2]
    if not words:
        return mistake(position, f"It ends where it needs {choices}.")
    if (words[0][0] in "\"'" and "STRING" in acceptable) or (
        words[0][0] == "`" and "QUOTED_KEY" in acceptable
    ):
        return mistake(position, "This quote is never closed.")
    keywords = [phrase for phrase in expected if phrase.isupper()]
    hint = did_you_mean(words[0], keywords) or did_you_mean(" ".join(words), keywords)
    return mistake(position, f"Expected {choices}, but found {quoted(words[0])}.{hint}")
