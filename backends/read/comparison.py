"""Decides what a comparison counts, and hands the counts to `core/comparison` to weigh."""

from collections.abc import Mapping
from contextlib import suppress

from ...core import instants, language
from ...core.aggregates.tree import AggregateQuery, Dimension
from ...core.attributes import Registry
from ...core.check import Checker
from ...core.comparison.batches import SAMPLE_SIZE, Sample, in_batches
from ...core.comparison.differences import Comparison, Difference, Finder, ranked
from ...core.comparison.evidence import CountsByKey, fewest_selected, threshold
from ...core.comparison.ranges import Cut, within
from ...core.comparison.subjects import IDS, subjects_to_compare
from ...core.entities import EXECUTIONS
from ...core.errors import InvalidQuery, blaming
from ...core.fields import Field
from ...core.language.writing import name_of
from ...core.paging import check_page_size
from ...core.query import EVERYTHING, Dialect, Filter, Key, ListQuery, QueryText, all_of
from ...core.values import AttributeType
from .counting import Grouping, SelectionCounter, Survey, TooManyValues, by_dimension
from .reader import Reader

_TYPES_OF_IDS = (AttributeType.KEYWORD, AttributeType.INT)
_MOST_RECUTS = 3


async def compare(
    reader: Reader, where: Filter, text: QueryText | None, selection: str, first: int
) -> Comparison:
    check_page_size(first)
    registry, now = await reader.registry(), instants.now()
    selected = _checked(selection, registry, now)
    base = AggregateQuery(EXECUTIONS, (), (), _narrowed(where, text, registry, now))
    counter = SelectionCounter(reader, base, selected, now)
    types = subjects_to_compare(registry, selected) if first else {}
    if not reader.is_merged:
        types.pop(Field.NAMESPACE, None)
    totals, cuts, others = survey = await counter.survey(types)
    if not (first and totals.selected > 1 and totals.baseline):
        return Comparison(*totals, (), (), counter.freshness)

    subjects = max(1, len(cuts) + len(others))
    registered = registry.definitions
    finder, fewest = Finder(totals, threshold(subjects), registered), fewest_selected(totals, subjects)
    sample = Sample((await reader.page(ListQuery(EXECUTIONS, first=SAMPLE_SIZE))).nodes)
    whole, frequent = await _count_together(counter, survey, types, fewest, sample)

    differences: list[Difference] = []
    skipped = [name_of(Key(key), registered) for key in sorted(registry.conflicts)]
    for subject in [*cuts, *others]:
        type, cut, counts = types[subject], cuts.get(subject), whole.get(subject)
        try:
            if cut:
                differences += await _among_ranges(counter, finder, subject, type, cut, counts)
            elif counts:
                values = sum(sum(each) >= fewest for each in counts.values())
                differences += finder.among_values(subject, type, counts, max(1, values))
                continue
            if not cut or _may_be_a_code(subject, type, cut):
                differences += await _among_values(
                    counter, finder, subject, type, fewest, frequent.get(subject)
                )
        except TooManyValues:
            skipped.append(name_of(subject, registered))
    distinct = {each.query: each for each in differences}.values()
    return Comparison(*totals, ranked(distinct)[:first], skipped, counter.freshness)


def _narrowed(where: Filter, text: QueryText | None, registry: Registry, now: int) -> Filter:
    """An ORDER BY is passed over, so that a list's query or a saved view's can be given as it is."""
    Checker(registry, EXECUTIONS).selection(where, text, now)
    return all_of(where, language.parse(text.text, text.dialect, registry, now).where) if text else where


def _checked(selection: str, registry: Registry, now: int) -> Filter:
    """Returns the filter as it was written. The checker's form of it has lost which names it tests."""
    with blaming("selection"):
        parsed = language.parse(selection, Dialect.FULL, registry, now)
        Checker(registry, EXECUTIONS).selection(parsed.where, None, now)
    if parsed.where == EVERYTHING or parsed.order:
        advice = "selection is a filter with no ORDER BY, such as Status = failed."
        raise InvalidQuery(advice, field="selection")
    return parsed.where


def _may_be_a_code(subject: Field | Key, type: AttributeType, cut: Cut) -> bool:
    """An integer may be an id or a code, whose neighbours have nothing to do with it."""
    return isinstance(subject, Key) and type is AttributeType.INT and not cut.parts_every_integer


async def _count_together(
    counter: SelectionCounter,
    survey: Survey,
    types: Mapping[Field | Key, AttributeType],
    fewest: int,
    sample: Sample,
) -> tuple[dict[Field | Key, CountsByKey], dict[Field | Key, CountsByKey]]:
    """Counts every range or value of the subjects that have few, and the frequent values of the rest.

    It may leave some subjects to be counted alone.
    """
    totals, cuts, others = survey
    sizes = {subject: len(cut.edges) + 1 for subject, cut in cuts.items()}
    for subject in others:
        if types[subject] is not AttributeType.KEYWORD_LIST and (size := sample.few_values(subject)):
            sizes[subject] = size
    many = [subject for subject in others if subject not in sizes]
    many += (subject for subject, cut in cuts.items() if _may_be_a_code(subject, types[subject], cut))
    ids = [each for each in many if _can_be_an_id(each, types[each]) and sample.may_be_an_id(each)]
    whole: dict[Field | Key, CountsByKey] = {}
    frequent: dict[Field | Key, CountsByKey] = {
        each: {} for each in await counter.without_repeats(ids, fewest)
    }
    many = [subject for subject in many if subject not in frequent][: counter.many_valued_at_once]
    batches = in_batches(sizes)
    groupings = [
        Grouping([Dimension(each, edges=cuts[each].edges if each in cuts else ()) for each in batch])
        for batch in batches
    ]
    found: list[CountsByKey] = []
    with suppress(TooManyValues):
        found = await counter.counts(*groupings, *(Grouping([Dimension(each)], fewest) for each in many))
    if many and not found:
        with suppress(TooManyValues):
            found = await counter.counts(*groupings)
    frequent |= zip(many, found[len(batches) :], strict=False)
    for batch, counts in zip(batches, found, strict=False):
        # A value that is stale or unparseable keeps its execution out of the others' groups too.
        if len(batch) == 1 or sum(map(sum, counts.values())) >= sum(totals):
            whole |= zip(batch, by_dimension(counts, len(batch)), strict=True)
    return whole, frequent


def _can_be_an_id(subject: Field | Key, type: AttributeType) -> bool:
    return subject in IDS or (isinstance(subject, Key) and type in _TYPES_OF_IDS)


async def _among_ranges(
    counter: SelectionCounter,
    finder: Finder,
    subject: Field | Key,
    type: AttributeType,
    cut: Cut,
    counts: CountsByKey | None,
) -> list[Difference]:
    """An outlier makes the ranges so wide that one has most of the runs. That one is then cut again."""

    async def count(cut: Cut) -> CountsByKey:
        return (await counter.counts(Grouping([Dimension(subject, edges=cut.edges)])))[0]

    counts = counts or await count(cut)
    for _ in range(_MOST_RECUTS):
        bounds = cut.crowded_range(counts, type)
        inner = bounds and await counter.cut(subject, type, within(subject, type, *bounds))
        if not inner or inner.least == inner.most:
            break
        cut = cut._replace(edges=tuple(sorted({*cut.edges, *inner.edges})))
        counts = await count(cut)
    return finder.among_ranges(subject, type, cut, counts)


async def _among_values(
    counter: SelectionCounter,
    finder: Finder,
    subject: Field | Key,
    type: AttributeType,
    fewest: int,
    counts: CountsByKey | None,
) -> list[Difference]:
    if counts is None:
        (counts,) = await counter.counts(Grouping([Dimension(subject)], fewest))
    if not counts:
        return []
    if type is AttributeType.KEYWORD_LIST and None in counts:
        # Empty lists are grouped with the missing ones, but IS NULL does not find them.
        counts = {**counts, None: await counter.missing(subject)}
    found = finder.among_values(subject, type, counts, len(counts))
    is_whole = type is not AttributeType.KEYWORD_LIST and sum(map(sum, counts.values())) == sum(finder.totals)
    if found and not is_whole:  # values with fewer selected executions had their chance too
        values = max(len(counts), await counter.values_held_by(subject, fewest))
        return finder.among_values(subject, type, counts, values)
    return found
