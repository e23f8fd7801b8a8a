"""Reads the cells that a database holds as numbers or times, and not as text.

An export does not know the types of a table's columns, so it tests each cell's type as it runs.
PostgreSQL checks every cast before it runs a query, even in a branch that no row takes, and text
is the only type that all others can be cast to. So a column is never cast to anything else.
"""

from app.serving.sql.dialects import DOUBLE, SQLITE, Dialect

# The bits of the exponent and of the fraction in PostgreSQL's two IEEE 754 types.
_FLOAT4, _FLOAT8 = (8, 23), (11, 52)


def number_branches(column: str, dialect: Dialect, *, as_float32: bool = False) -> str:
    """The branches of a CASE that give a numeric cell as a double.

    A `real` cell is read as the decimal that was stored in it, such as 0.1. With `as_float32` it
    keeps its binary value, 0.10000000149011612, which is what a Parquet file would give.
    """
    if dialect is SQLITE:
        return f"WHEN typeof({column}) IN ('integer', 'real') THEN CAST({column} AS REAL)"
    text = f"CAST({column} AS text)"
    printed = f"CAST({text} AS {DOUBLE})"
    # If `extra_float_digits` is below 1, PostgreSQL drops digits when it prints a float.
    prints_exactly = "(SELECT CAST(current_setting('extra_float_digits') AS integer) > 0)"
    is_exact = f"abs({printed} - binary_value) * {2**24} <= abs(binary_value)"
    decimal = f"CASE WHEN {is_exact} THEN {printed} ELSE binary_value END"
    real = _decoded_float(column, *_FLOAT4)
    if not as_float32:
        real = f"(SELECT {decimal} FROM {_named(real, 'binary_value')})"
    printable = ["float8"] if as_float32 else ["float8", "float4"]
    # A cast to a double fails if it overflows or underflows.
    numeric = f"abs(CAST({text} AS numeric))"
    bounded = (
        f"CASE WHEN length({text}) < 300 THEN {printed} WHEN {numeric} < 5e-324 THEN 0.0"
        f" WHEN {numeric} < 1.79e308 THEN {printed} ELSE {dialect.infinity} END"
    )
    return (
        f"WHEN {_has_type(column, *printable, 'int4', 'int8', 'int2')} AND {prints_exactly}"
        f" THEN {printed}"
        f" WHEN {_has_type(column, 'numeric', 'int4', 'int8', 'int2')} THEN {bounded}"
        f" WHEN {_has_type(column, 'float8')} THEN {_decoded_float(column, *_FLOAT8)}"
        f" WHEN {_has_type(column, 'float4')} THEN {real}"
        f" WHEN {_has_type(column, 'money')}"
        f" THEN CAST(CAST(CAST({text} AS money) AS numeric) AS {DOUBLE})"
    )


def time_branches(column: str, dialect: Dialect, *, needs_zone: bool) -> str:
    """The branches of a CASE that give a time as days since 1970."""
    if dialect is SQLITE:
        formats = ["%Y-%m-%dT%H:%M:%SZ"]
        formats += [] if needs_zone else ["%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S"]
        # SQLite is trusted only with a cell that it writes back unchanged.
        rewritten = ", ".join(f"strftime('{one}', {column}, '+0 days')" for one in formats)
        return (
            f"WHEN {column} IN ({rewritten}) AND {column} NOT GLOB '0000*'"
            f" THEN strftime('%s', {column}) / 86400.0"
        )
    # JSON spells a time in ISO 8601, whatever the session's DateStyle is.
    iso = f"to_json({column}) #>> '{{}}'"
    conditions = {"timestamptz": _has_type(column, "timestamptz")}
    if not needs_zone:
        # A date with a longer year may be past the last timestamp, and would fail the cast.
        is_date = f"{_has_type(column, 'date')} AND length({iso}) = 10"
        conditions["timestamp"] = f"{_has_type(column, 'timestamp')} OR {is_date}"
    return " ".join(
        f"WHEN {condition} THEN"
        f" CAST(round(extract(epoch FROM CAST({iso} AS {kind})) * 1e6) AS {DOUBLE}) / 86400e6"
        for kind, condition in conditions.items()
    )


def _has_type(column: str, *types: str) -> str:
    """The condition that a column has one of the types. COALESCE turns a domain into its base."""
    listed = ", ".join(f"CAST('{one}' AS regtype)" for one in types)
    return f"pg_typeof(COALESCE({column}, NULL)) IN ({listed})"


def _decoded_float(column: str, exponent_bits: int, fraction_bits: int) -> str:
    """The exact value of a float, from its IEEE 754 bits. NaN is read as infinite.

    In the binary form of a row, the first column's bytes follow a header of 12 bytes.
    """
    digits = f"encode(substr(record_send(ROW({column})), 13), 'hex')"
    bits = f"CAST(CAST('x' || {digits} AS bit({1 + exponent_bits + fraction_bits})) AS bigint)"
    largest, unit = 2**exponent_bits - 1, 2**fraction_bits
    exponent = f"(bits >> {fraction_bits} & {largest})"
    sign = f"(1 - 2 * (bits >> {exponent_bits + fraction_bits} & 1))"
    significand = f"((bits & {unit - 1}) + LEAST({exponent}, 1) * {unit})"
    scale = f"power(2, GREATEST({exponent}, 1) - {largest // 2 + fraction_bits})"
    return (
        f"(SELECT CASE WHEN {exponent} < {largest} THEN {sign} * {significand} * {scale}"
        f" ELSE 'Infinity' END FROM {_named(bits, 'bits')})"
    )


def _named(value: str, name: str) -> str:
    """A subquery that computes the value once."""
    return f"(SELECT {value} AS {name} OFFSET 0) AS {name}_row"
