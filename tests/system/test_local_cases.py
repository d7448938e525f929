"""The columns that `tests/local/queries.txt` expects are those that Google's own analyzer gives."""

import re

import pytest
from zetasql.api import Analyzer, CatalogBuilder
from zetasql.types import AnalyzerOptions, LanguageOptions, ProductMode, TypeKind, ZetaSQLBuiltinFunctionOptions

from tests.local.test_sql import CASES, TABLES

EVENT = re.search(r"(?s)events \((.*?)\n\);", TABLES)[1]
# The analyzer takes one query, and lacks what only BigQuery has.
QUERIES = [case[:2] for case in CASES if not re.search(r"; |shard_|CONTAINS_SUBSTR|MAX_BY", case[0])]


@pytest.fixture(scope="module")
def analyzer():
    language = LanguageOptions.maximum_features()
    language.product_mode = ProductMode.PRODUCT_EXTERNAL
    catalog = CatalogBuilder("c").with_builtin_functions(ZetaSQLBuiltinFunctionOptions(language_options=language))
    return Analyzer(AnalyzerOptions(language_options=language), catalog.build())


def spelled(kind):
    if kind.array_type:
        return f"ARRAY<{spelled(kind.array_type.element_type)}>"
    if kind.struct_type:
        fields = [
            (each.field_name or f"_field_{n}", each.field_type) for n, each in enumerate(kind.struct_type.field, 1)
        ]
        return f"STRUCT<{', '.join(f'{name} {spelled(inner)}' for name, inner in fields)}>"
    return TypeKind(kind.type_kind).name.removeprefix("TYPE_").replace("DOUBLE", "FLOAT64")


@pytest.mark.parametrize(("sql", "schema"), QUERIES, ids=[sql[:70] for sql, _ in QUERIES])
def test_the_expected_columns_are_the_analyzer_s(analyzer, sql, schema):
    events = f"WITH events AS (SELECT * FROM UNNEST(ARRAY<STRUCT<{EVENT}>>[]))"
    found = analyzer.analyze_statement(f"{events} SELECT * FROM ({sql})").output_column_list
    unnamed = (f"f{number}_" for number in range(len(found)))
    names = [next(unnamed) if column.name.startswith("$") else column.name for column in found]
    assert ", ".join(f"{name} {spelled(each.column.type)}" for name, each in zip(names, found, strict=True)) == schema
