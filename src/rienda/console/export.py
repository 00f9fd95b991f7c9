"""A run's audit as a download."""

import io
from typing import Literal

from starlette.responses import Response

from rienda import audit
from rienda.journal import Journal

Format = Literal["jsonl", "csv"]
_WRITERS = {"jsonl": (audit.write_jsonl, "application/jsonl"), "csv": (audit.write_csv, "text/csv")}


def exported(journal: Journal, run: str, format: Format) -> Response:
    (write, media_type), text = _WRITERS[format], io.StringIO(newline="")
    write(audit.records(journal, run=run), text)
    headers = {"content-disposition": f'attachment; filename="audit-{run}.{format}"'}
    return Response(text.getvalue(), headers=headers, media_type=media_type)
