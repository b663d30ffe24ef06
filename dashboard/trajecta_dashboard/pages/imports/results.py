"""What an import will do or has done: counts, parsed rows, changes, omitted values, refusals and plots."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

from dash import html

from trajecta_dashboard.api_client import API_ROOT, Json, build_url
from trajecta_dashboard.components.chart import create_chart
from trajecta_dashboard.components.content import (
    Content,
    create_card,
    create_div,
    create_download_link,
    create_link,
    create_message,
    flatten_content,
)
from trajecta_dashboard.components.fields import create_radio_items
from trajecta_dashboard.components.grid import Cell, CellPart, GridColumn, create_grid
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.figures.upload import build_upload_figure, mark_unusual_values
from trajecta_dashboard.formatting import (
    MISSING,
    format_count,
    format_dates_in_text,
    format_measure_label,
    format_observation,
)

DEFAULT_ROW_LIMIT = 10
CHART_HEIGHT_PX = 300
UNIT_WARNING_FRACTION = 0.3  # of the plotted values that are unusual
_COUNT_LABELS = {
    "new": "New rows",
    "changed": "Changed rows",
    "unchanged": "Unchanged rows",
    "refused": "Rows with a refusal",
    "held_back": "Rows held back",
    "unmapped": "Rows of other measures",
}
_OUTCOME_BADGES = {
    "new": CellPart("New", "badge good"),
    "changed": CellPart("Changed", "badge warn"),
    "unchanged": CellPart("Unchanged", "badge"),
    "refused": CellPart("Refusal", "badge alert"),
    "held_back": CellPart("Held back", "badge"),
    "unmapped": CellPart("Other measure", "badge"),
}
_MISSING_VALUE_POLICIES = {"keep": "Keep them", "withdraw": "Withdraw them"}
# A cell that a reason quotes, or else an ISO date or a field name.
_REASON_PART = re.compile(r"""(?<!\w)('.*?'|".*?")(?!\w)|\b\d{4}-\d\d-\d\d\b|\b[a-z][a-z0-9]*(?:_[a-z0-9]+)+\b""")


def format_reason(reason: str, labels: Mapping[str, str]) -> str:
    """Replace the field names in reason with labels, and format its dates. Quoted cells stay as they are."""
    return _REASON_PART.sub(
        lambda match: match[1] or (f"“{labels[match[0]]}”" if match[0] in labels else format_dates_in_text(match[0])),
        reason,
    )


def _create_limited_grid(
    request: PageRequest, parameter: str, label: str, columns: Iterable[GridColumn], rows: Sequence[Sequence[Cell]]
) -> Content:
    """Show DEFAULT_ROW_LIMIT of rows, or all of them if the query's parameter is "all"."""
    if len(rows) <= DEFAULT_ROW_LIMIT or request.query.get(parameter) == "all":
        return create_grid(label, columns, rows)
    url = request.build_url(**{parameter: "all"})
    link = create_link(f"Show all {len(rows):,}", url, "screen-only", f"Show all {len(rows):,}: {label}")
    note = html.P([f"These are the first {DEFAULT_ROW_LIMIT}. ", link], className="muted")
    return create_grid(label, columns, rows[:DEFAULT_ROW_LIMIT]), note


def create_summary_card(request: PageRequest, upload: Json) -> Content:
    report, is_preview = upload["report"], upload["status"] == "previewed"
    counts = [
        create_div("alert" * (name == "refused" and count > 0), html.Dt(label), html.Dd(f"{count:,}", className="big"))
        for name, label in _COUNT_LABELS.items()
        if (count := report["rows"][name]) or name not in ("held_back", "unmapped")
    ]
    patients = f"{format_count(report['patients'], 'patient')}, {report['new_patients']:,} new"
    lines: list[Content] = [f"{patients}. Source: {upload['source']}."]
    lines += [
        (
            f"{format_count(group['patients'], 'patient')} {'will join' if is_preview else 'joined'} ",
            html.Strong(request.programmes[group["programme"]]["label"]),
            " as stated." if group["origin"] == "given" else ", inferred from their data.",
        )
        for group in report["joining"]
    ]
    if count := report["erased_patients"]:
        lines.append(f"{format_count(count, 'erased patient')} in the files: their rows are held back.")
    if report["rows"]["held_back"]:
        lines.append("What a clinician has corrected, withdrawn or erased stays so.")
    titles = {"previewed": "What a commit will do", "undone": "What it did, before it was undone"}
    return create_card(
        titles.get(upload["status"], "What it did"),
        html.Dl(counts, className="import-counts"),
        html.Ul([html.Li(flatten_content(line)) for line in lines], className="joining"),
    )


def _format_time(time: str | None) -> str:
    return format_dates_in_text(time) if time else MISSING


def _format_parsed_row(headers: list[str], row: Json) -> list[Cell]:
    cells = [
        [CellPart(f"{header} ", "muted"), cell]
        for header, cell in zip(headers, row["cells"], strict=True)
        if cell.strip()
    ]
    parsed: list[Cell] = [[CellPart("Patient ", "muted"), row["patient_id"]]] if row["items"] else []
    for time, items in groupby(row["items"], itemgetter("time")):
        parsed.append(time and [CellPart(_format_time(time), "strong")])
        parsed += [[CellPart(f"{item['label']} ", "muted"), format_dates_in_text(item["text"])] for item in items]
    return [str(row["line"]), cells, parsed or CellPart("No values", "muted"), _OUTCOME_BADGES[row["outcome"]]]


def create_rows_card(request: PageRequest, preview: Json | None) -> Content:
    if preview is None:
        return create_card("Rows as they were read", create_message("Press “Apply and preview again” to see them."))
    columns = [GridColumn("Line", 1, "number"), GridColumn("In the file", 4, "pairs")]
    columns += [GridColumn("Read as", 4, "pairs"), GridColumn("Row", 1.9)]
    content: list[Content] = []
    for index, sheet in enumerate(preview["sheets"]):
        rows = [_format_parsed_row(sheet["headers"], row) for row in sheet["rows"]]
        sample = f": a sample of {len(rows):,} of its {sheet['row_count']:,} rows" * (len(rows) < sheet["row_count"])
        grid = _create_limited_grid(request, f"rows{index}", f"Rows of {sheet['name']}", columns, rows)
        content.append(rows and [html.H3(sheet["name"] + sample), grid])
    return any(content) and create_card("Rows as they were read", content)


def create_changes_card(request: PageRequest, preview: Json | None) -> Content:
    if not (preview and preview["changes"]):
        return None
    rows = [
        [
            CellPart(change["patient_id"], "strong", build_url("patients", change["patient_key"])),
            _format_time(change["time"]),
            change["label"],
            format_dates_in_text(change["old"]),
            CellPart(format_dates_in_text(change["new"]), "strong")
            if change["new"]
            else CellPart("Withdrawn", "badge warn"),
        ]
        for change in preview["changes"]
    ]
    limit = f"There are more than {len(rows):,}, and only the first {len(rows):,} are listed. "
    columns = map(GridColumn, ("Patient", "When", "What", "Old", "New"))
    return create_card(
        "Changes to what is stored",
        html.P(f"{limit * preview['has_more_changes']}Each old value stays in the history.", className="muted"),
        _create_limited_grid(request, "changes", "Changes", columns, rows),
    )


def create_missing_values_card(request: PageRequest, upload: Json) -> Content:
    report, policy = upload["report"], upload["options"]["missing_values"] or "keep"
    if not report["missing_count"]:
        return None
    rows = []
    for item in report["missing_values"]:
        measure = request.measures[item["measure"]]
        value = f"{measure['label']} {format_observation(item, measure)}"
        rows.append([item["patient_id"], _format_time(item["time"]), value, _format_time(item["moved_to"])])
    summary = f"{format_count(report['missing_count'], 'value')} from the source's earlier files"
    if upload["status"] == "previewed":
        summary += f" will be {'withdrawn' if policy == 'withdraw' else 'kept'}"
    elif not report["questions"]:
        summary += f", which this import {'withdrew' if policy == 'withdraw' else 'kept'}"
    if 0 < len(rows) < report["missing_count"]:
        summary += f". Only {len(rows)} are listed"
    columns = map(GridColumn, ("Patient", "Visit", "Value", "Perhaps moved to"))
    return create_card(
        "No longer in the files",
        html.P(f"{summary}.", className="muted"),
        rows and _create_limited_grid(request, "missing", "Values no longer in the files", columns, rows),
        upload["status"] == "previewed"
        and create_radio_items("missing_values", "Values no longer in the files", _MISSING_VALUE_POLICIES, policy),
    )


def create_refusals_card(request: PageRequest, upload: Json, labels: Mapping[str, str]) -> Content:
    refusals, total = upload["report"]["refusals"], upload["report"]["refusal_count"]
    if not refusals:
        return None
    rows = [
        # A refusal of a column that the file lacks names its field.
        [
            item["file"],
            str(item["line"]),
            _get_column_label(upload, item["column"], labels),
            format_reason(item["reason"], labels),
        ]
        for item in refusals
    ]
    columns = [
        GridColumn("File", 2),
        GridColumn("Line", 1, "number"),
        GridColumn("Column", 2),
        GridColumn("Reason", 5),
    ]
    limit = f"Only {len(rows)} of the {total:,} are listed here. " * (total > len(rows))
    return create_card(
        "Refusals",
        html.P(f"{limit}A refused value leaves the rest of its row standing.", className="muted"),
        _create_limited_grid(request, "refusals", "Refusals", columns, rows),
        actions=create_download_link("Download all", API_ROOT + build_url("imports", upload["id"], "refusals")),
    )


def _get_column_label(upload: Json, column: str, labels: Mapping[str, str]) -> str:
    is_header = any(column in sheet["columns"] for sheet in upload["report"]["sheets"])
    return column if is_header else labels.get(column, column)


def create_unit_plots(request: PageRequest, report: Json, usual_ranges: Json) -> Content:
    cards = []
    for name, sample in report["samples"].items():
        measure = request.measures[name]
        fraction = sum(mark_unusual_values(usual_ranges[name], sample)) / len(sample["values"])
        warning = f"{fraction:.0%} of the plotted values are unusual. Check the unit in the mapping below."
        description = f"{format_measure_label(measure)} in the files, over the usual values"
        chart = create_chart(build_upload_figure(measure, usual_ranges[name], sample), description, CHART_HEIGHT_PX)
        message = fraction >= UNIT_WARNING_FRACTION and create_message(warning, "warn")
        cards.append(create_card(f"{measure['label']}: is the unit right?", message, chart))
    return cards and create_div("columns", cards)
