"""Writes a model as one JSON document, and reads such a document back."""

from typing import TypeVar

import msgspec
from pydantic import BaseModel, ValidationError

from app.core.errors import InvalidError
from app.core.formula.expressions import spell
from app.core.model.checks import check_predictor
from app.core.model.formats import FORMAT, upgraded, upgraded_report
from app.core.model.predictor import Predictor
from app.core.reports import Diagnostics, ModelReport
from app.serving.export_limits import check_outline, check_sizes
from app.serving.json_text import NULL, decode_body
from app.serving.model import ServedModel
from app.store.models import Version
from app.store.records import Documents

MAX_EXPORT_BYTES = 512 * 2**20

Part = TypeVar("Part", bound=BaseModel)


class Export(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    format: int
    # The name and version are only for information, as an import gets its own.
    name: str | None = None
    version: int | None = None
    report: msgspec.Raw
    predictor: msgspec.Raw
    diagnostics: msgspec.Raw = NULL


class _FormatOnly(msgspec.Struct):
    format: int


def export_json(version: Version, predictor: bytes, diagnostics: bytes | None) -> bytes:
    export = Export(
        format=FORMAT,
        name=version.name,
        version=version.version,
        report=msgspec.Raw(upgraded_report(version.report)),
        predictor=msgspec.Raw(upgraded(predictor)),
        diagnostics=msgspec.Raw(diagnostics) if diagnostics else NULL,
    )
    return msgspec.json.encode(export)


def read_export(body: bytes, max_features: int) -> tuple[Documents, ModelReport]:
    """Returns the documents to store for an export, and its report.

    Nothing in the body is trusted. Its sizes are bounded, its parts are checked and tried on a
    prediction, and they are encoded anew.
    """
    try:
        number = decode_body(msgspec.json.Decoder(_FormatOnly), body).format
        if not 1 <= number <= FORMAT:
            raise InvalidError(
                "unknown_format",
                f"This fitline reads exports of formats 1 to {FORMAT}. One of a later format needs "
                "a later fitline.",
                "format",
            )
        export = decode_body(msgspec.json.Decoder(Export), body)
        document = upgraded(bytes(export.predictor))
        check_outline(document, max_features)
        predictor = Predictor.from_json(document)
        check_sizes(predictor, max_features)
        check_predictor(predictor)
        report_json, report = _rewritten(ModelReport, upgraded_report(bytes(export.report)))
        _check_agreement(report, predictor)
        ServedModel("imported:0", predictor)  # Building a served model makes a trial prediction.
        has_diagnostics = export.diagnostics != NULL
        diagnostics = _rewritten(Diagnostics, export.diagnostics)[0] if has_diagnostics else None
        return Documents(report_json, diagnostics, predictor.to_json()), report
    except ValidationError as error:
        first = error.errors()[0]
        raise _invalid(f"{'.'.join(map(str, first['loc']))[:200]}: {first['msg']}") from None
    except (ValueError, TypeError, LookupError, ArithmeticError, AssertionError) as error:
        raise _invalid(str(error) or "its parts do not fit together") from None
    except RecursionError:
        raise _invalid("it is nested too deeply") from None


def _rewritten(kind: type[Part], text: bytes | msgspec.Raw) -> tuple[bytes, Part]:
    """Returns the document encoded anew, and its parsed form.

    The new text is validated too, as an infinity becomes a null that a field may refuse.
    """
    written = kind.model_validate_json(bytes(text)).model_dump_json().encode()
    return written, kind.model_validate_json(written)


def _check_agreement(report: ModelReport, predictor: Predictor) -> None:
    """Checks that the report, which `GET /models/{ref}` shows, describes what `/predict` does."""
    response, family = predictor.response, predictor.response.family.model_dump()
    estimates = zip(report.coefficients, predictor.coefficients.flat, strict=False)
    pairs = {
        "task": (report.task, response.task),
        "family": (report.family or family, family),
        "offset": (report.offset, spell(response.offset) if response.offset else None),
        "intervals": (report.intervals or predictor.intervals, predictor.intervals),
        "target": (report.target, response.target),
        "target_transform": (report.target_transform, "log" if response.log else None),
        "weights": (report.weights, response.weights),
        "weight_kind": (report.weight_kind or "precision", response.weight_kind),
        "classes": (report.classes or [], response.labels),
        "positive_class": (report.positive_class, response.positive_class),
        "threshold": (report.threshold, response.threshold),
        "inputs": (report.inputs, list(predictor.inputs)),
        "coefficients": (
            [one.name for one in report.coefficients],
            predictor.names * len(predictor.coefficients),
        ),
        "readings": (
            all(one.reading.type == one.type for one in report.inputs if one.reading),
            True,
        ),
        "estimates": (all(one.estimate in (None, used) for one, used in estimates), True),
    }
    for field, (reported, served) in pairs.items():
        if reported != served:
            raise ValueError(f"the report and the predictor differ in their {field}")


def _invalid(cause: str) -> InvalidError:
    return InvalidError(
        "invalid_model",
        f"The body is not a sound model: {cause[:400].rstrip('.')}. Send what "
        "GET /models/{ref}/export?format=json answered, unchanged.",
    )
