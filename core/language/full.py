"""The full dialect: reads its syntax tree into the query tree."""

from lark import ParseTree, Token

from ..attributes import Registry
from ..errors import quoted
from ..query import EVERYTHING, And, Compare, Field, Filter, Flag, Key, Not, Operand, Operator, Or, Order
from ..values import AttributeType
from . import literals
from .names import resolve, spelling
from .syntax import ORDERINGS, mistake, subtrees, syntax_tree, tokens

_OPERATORS = {
    **ORDERINGS,
    "STARTS_WITH": Operator.STARTS_WITH,
    "ENDS_WITH": Operator.ENDS_WITH,
    "CONTAINS": Operator.CONTAINS,
}


class FullReader:
    def __init__(self, registry: Registry, now: int) -> None:
        self._registry = registry
        self._now = now

    def read(self, text: str) -> tuple[Filter, tuple[Order, ...]]:
        where, order = EVERYTHING, ()
        for clause in subtrees(syntax_tree(text, "full")):
            if clause.data == "ordering":
                order = tuple(map(self._order, subtrees(clause)))
            else:
                where = self._filter(clause)
        return where, order

    def _order(self, node: ParseTree) -> Order:
        name = tokens(node)[0]
        subject = resolve(name, self._registry)
        if isinstance(subject, Flag):
            raise mistake(name, f"{name} can be tested, but not sorted by.")
        return Order(subject, descending=bool(tokens(node, "DESC")), position=name.start_pos)

    def _filter(self, node: ParseTree) -> Filter:
        parts = tuple(map(self._filter, subtrees(node)))
        if node.data in ("any_of", "all_of"):
            return Or(parts) if node.data == "any_of" else And(parts)
        inner = parts[0] if parts else self._condition(node)
        negations = sum(token.type == "NOT" or token in ("!=", "<>") for token in tokens(node))
        return _negated(inner) if negations % 2 else inner

    def _condition(self, node: ParseTree) -> Filter:
        """Without the NOT or the != that it may hold."""
        name, *rest = tokens(node)
        subject = resolve(name, self._registry)
        values = tokens(node, "STRING", "WORD")
        symbols = (str(token) if token.type == "OPERATOR" else token.type for token in rest)
        operator = next((_OPERATORS[symbol] for symbol in symbols if symbol in _OPERATORS), Operator.IN)
        if isinstance(subject, Flag):
            if node.data not in ("lone_name", "comparison") or operator is not Operator.IN:
                raise mistake(name, f"Write {name} alone, after NOT, or with = true or = false.")
            return subject if all(map(literals.boolean, values)) else Not(subject)
        match node.data:
            case "lone_name" if self._type_of(subject) is AttributeType.BOOL:
                return Compare(subject, Operator.IN, (True,), position=name.start_pos)
            case "lone_name":
                raise mistake(name, f"{quoted(spelling(name))} is not a bool, so it needs a comparison.")
            case "null_test":
                return Not(Compare(subject, Operator.EXISTS, position=name.start_pos))
            case "range":
                low = self._compare(name, subject, Operator.GTE, values[:1])
                return And((low, self._compare(name, subject, Operator.LTE, values[1:])))
            case _:
                return self._compare(name, subject, operator, values)

    def _compare(self, name: Token, subject: Field | Key, operator: Operator, values: list[Token]) -> Compare:
        if subject is Field.STATUS and operator is not Operator.IN:
            raise mistake(name, "A status is one of a fixed set of names. Test it with =, != or IN.")
        is_list = self._type_of(subject) is AttributeType.KEYWORD_LIST
        if is_list and operator in (Operator.IN, Operator.CONTAINS):
            operator = Operator.CONTAINS_ANY
        operands = tuple(self._operand(name, subject, value) for value in values)
        return Compare(subject, operator, operands, position=name.start_pos)

    def _operand(self, name: Token, subject: Field | Key, value: Token) -> Operand:
        if subject is Field.STATUS:
            return literals.status(value)
        if subject is Field.DURATION_MS:
            return literals.milliseconds(value, spelling(name))
        match self._type_of(subject):
            case AttributeType.INT:
                return literals.integer(value)
            case AttributeType.DOUBLE:
                return literals.double(value)
            case AttributeType.BOOL:
                return literals.boolean(value)
            case AttributeType.DATETIME:
                return literals.instant(value, self._now)
            case _:
                return literals.text(value)

    def _type_of(self, subject: Field | Key) -> AttributeType | None:
        """None for an attribute that is not registered."""
        if isinstance(subject, Field):
            return subject.type
        definition = self._registry.definitions.get(subject.label)
        return definition.type if definition else None


def _negated(node: Filter) -> Filter:
    return node.part if isinstance(node, Not) else Not(node)
