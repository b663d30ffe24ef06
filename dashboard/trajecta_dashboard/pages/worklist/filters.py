"""The worklist's search, pasted list and saved list, and the forms that download or save what they select."""

import datetime
from dataclasses import dataclass

from trajecta_dashboard.api_client import ApiError, Json, build_url
from trajecta_dashboard.components.content import Content, create_disclosure, create_div, create_link, create_message
from trajecta_dashboard.components.fields import create_dropdown, create_query_controls, create_text_field
from trajecta_dashboard.components.forms import (
    FormResult,
    Submission,
    create_form,
    create_submit_button,
    register_form,
)
from trajecta_dashboard.components.pasted_ids import create_pasted_ids_field, match_pasted_ids
from trajecta_dashboard.components.private_filters import TOKEN_PARAMETER, apply_private_filters, get_private_filters
from trajecta_dashboard.context import PageRequest
from trajecta_dashboard.formatting import format_count

MAX_LIST_PATIENTS = 1000


@dataclass(frozen=True)
class WorklistFilters:
    search: str
    patient_ids: list[str]  # of the saved list, else of the pasted list
    pasted: Json  # the private filters that came from the pasted text
    messages: Content

    @property
    def ids_parameter(self) -> str:
        return "\n".join(self.patient_ids)


def load_filters(request: PageRequest) -> WorklistFilters:
    private, warning = get_private_filters(request, "worklists")
    pasted = {"ids": private.get("ids", []), "unmatched": private.get("unmatched")}
    patient_ids, source = pasted["ids"], "today's list"
    if list_id := request.query.get("list"):
        saved_list = request.api.get_json("lists", list_id)
        patient_ids = [patient["patient_id"] for patient in saved_list["patients"]] + saved_list["missing_patient_ids"]
        pasted = {"ids": [], "unmatched": None}
        source = f"the list “{saved_list['name']}”"
        if not patient_ids:
            warning = create_message(f"The list “{saved_list['name']}” is empty, so everyone is shown.", "warn")
    messages = (
        warning,
        patient_ids
        and create_message(f"Counts and rows are of {source}: {format_count(len(patient_ids), 'patient')}."),
        pasted["unmatched"] and create_message(pasted["unmatched"], "warn"),
    )
    return WorklistFilters(private.get("search", ""), patient_ids, pasted, messages)


def create_filter_controls(request: PageRequest, filters: WorklistFilters, counts: Json) -> Content:
    is_filtered = any(name in request.query for name in (TOKEN_PARAMETER, "list", "flag"))
    clear_url = request.build_url(flag=None, list=None, offset=None, **{TOKEN_PARAMETER: None})
    form = create_form(
        filter_worklist,
        create_text_field("search", "Id or name", filters.search, type="search", maxLength=200),
        create_pasted_ids_field("Today's list", "\n".join(filters.pasted["ids"]), rows=1),
        create_submit_button("Apply", ""),
        is_filtered and create_link("Clear", clear_url, "button quiet"),
        context={"programme": counts["programme"], "query": request.query, "pasted": filters.pasted},
        class_name="controls",
    )
    flags = {"": "Any or none"} | {rule["rule"]: rule["label"] for rule in counts["rules"]}
    saved_lists = {str(item["id"]): item["name"] for item in request.api.iterate_items("lists")}
    dropdowns = create_query_controls(
        create_dropdown("flag", "Flag", flags, request.query.get("flag")),
        saved_lists and create_dropdown("list", "Saved list", {"": "None"} | saved_lists, request.query.get("list")),
    )
    return create_div("filters", dropdowns, form)


@register_form()
def filter_worklist(submission: Submission) -> FormResult:
    query, pasted = submission.context["query"], submission.context["pasted"]
    if submission.values["text"] != "\n".join(pasted["ids"]):
        patient_ids, unmatched = match_pasted_ids(submission)
        query, pasted = query | {"list": None}, {"ids": patient_ids, "unmatched": unmatched}
    filters = pasted | {"search": submission.values["search"]}
    return apply_private_filters(("worklists", submission.context["programme"]), query, filters)


def create_download_form(selection: Json) -> Content:
    return create_form(
        download_worklist, create_submit_button("Download CSV", ""), context=selection, class_name="actions"
    )


@register_form()
def download_worklist(submission: Submission) -> FormResult:
    response = submission.api.send_request("GET", build_url("worklist.csv", **submission.context))
    return FormResult(download=(f"worklist-{datetime.date.today()}.csv", response.content))


def create_save_form(filters: WorklistFilters, selection: Json, worklist: Json) -> Content:
    """A pasted or saved list that is not narrowed further is saved whole, with its patients of other programmes."""
    is_whole_list = filters.patient_ids and not any(selection[name] for name in ("search", "show", "flag"))
    patient_ids = [patient_id for patient_id in filters.patient_ids if patient_id not in worklist["not_found"]]
    patient_count = len(patient_ids) if is_whole_list else worklist["total"]
    if not 0 < patient_count <= MAX_LIST_PATIENTS:
        return None
    form = create_form(
        save_worklist,
        create_text_field("name", "Name of the list", required=True, maxLength=100),
        create_submit_button("Save list"),
        context={"patient_ids": patient_ids} if is_whole_list else {"selection": selection},
        class_name="card controls narrow",
    )
    return create_div(
        "screen-only", create_disclosure(f"Save as a list ({format_count(patient_count, 'patient')})", form)
    )


@register_form(role="clinician")
def save_worklist(submission: Submission) -> FormResult:
    if (patient_ids := submission.context.get("patient_ids")) is None:
        worklist = submission.api.get_json("worklist", limit=MAX_LIST_PATIENTS, **submission.context["selection"])
        if worklist["next"]:
            raise ApiError(422, f"A list can hold at most {MAX_LIST_PATIENTS:,} patients.")
        patient_ids = [row["patient_id"] for row in worklist["items"]]
    saved_list = submission.api.send_json(
        "POST", "/lists", {"name": submission.values["name"], "patient_ids": patient_ids}
    )
    return FormResult("The list is saved.", build_url("lists", saved_list["id"]))
